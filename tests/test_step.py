"""Streaming: steps and chunks with the state carried equal one call."""

import numpy as np
import pytest

from tests.agreement import FLOORS, assert_result_matches, assert_same_results, named, parts
from tests.variants import EQUATIONS, VARIANTS, make, normal, random_resets, random_state


def stream(net, x, state, resets=None):
    outputs = []
    for t, x_t in enumerate(x):
        y, state = net.step(x_t, state, None if resets is None else resets[t])
        outputs.append(y)
    return np.stack(outputs), state


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_steps_match_the_reference(variant, backend, isa, dtype):
    net = make(variant, num_layers=3, backend=backend, dtype=dtype)
    x = normal(4, 3, 5, dtype=dtype)
    assert_result_matches(stream(net, x, None), net, x)


@pytest.mark.parametrize("variant", EQUATIONS)
@pytest.mark.parametrize("batch", [(), (0,), (1,), (2,), (70,)], ids=str)
def test_steps_with_a_state_and_resets(variant, batch, backend):
    net, x = make(variant, hidden_size=40, num_layers=2, backend=backend), normal(5, *batch, 5)
    state = random_state(net, *batch)
    for resets in (None, random_resets(5, *batch, rate=0.4)):
        assert_result_matches(stream(net, x, state, resets), net, x, state, resets=resets)


def test_a_step_has_no_time_axis_for_batch_first_to_move():
    net, x = make("lstm", batch_first=True), normal(4, 3, 5)
    assert_same_results(stream(net, x, None), stream(net.to(batch_first=False), x, None))


@pytest.mark.parametrize("variant", EQUATIONS)
def test_chunks_equal_one_call(variant, backend):
    net, x = make(variant, num_layers=2, backend=backend), normal(20, 3, 5)
    outputs, state = [], None
    for chunk in np.split(x, [1, 8, 8, 19]):
        y, state = net(chunk, state)
        outputs.append(y)
    assert_same_results((np.concatenate(outputs), state), net(x), FLOORS["float32"])


@pytest.mark.parametrize("variant", ["lstm", "gru"])
def test_the_state_belongs_to_the_caller(variant):
    net, x = make(variant), normal(2, 5)
    state = random_state(net, 2)
    y, after = net.step(x, state)
    kept = {name: array.copy() for name, array in named((y, after)).items()}
    net.step(-x, after)
    np.testing.assert_equal(named((y, after)), kept)
    np.testing.assert_equal(state, random_state(net, 2))
    assert not any(np.shares_memory(y, part) for part in parts(after))
