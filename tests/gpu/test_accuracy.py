"""float32 stays float32 on tensor cores, whose operands are float16, whatever the sizes of the numbers."""

import numpy as np
import pytest

from tests.agreement import assert_matches_reference, assert_result_matches, assert_same_results, parts
from tests.gpu.support import make, needs_gpu
from tests.variants import normal, random_state

pytestmark = [needs_gpu, pytest.mark.parametrize("backend", ["fused", "blas"])]
# Enough rows for the input's product to be split into parts, and few enough for it not to be.
each_size = pytest.mark.parametrize("size", [2, 1100])
INPUT, HIDDEN = 512, 128


def scaled(net, **factors):
    """`net`, with each parameter whose name contains a keyword multiplied by that factor."""
    weights = net.state_dict()
    for word, factor in factors.items():
        weights |= {name: array * np.float32(factor) for name, array in weights.items() if word in name}
    net.load_state_dict(weights)
    return net


def side_by_side(arrays):
    """Each [steps, batch, width] as one step of a larger batch."""
    return [array.reshape(1, -1, array.shape[-1]) for array in arrays]


@each_size
@pytest.mark.parametrize("activation", ["relu", "identity"])
@pytest.mark.parametrize("magnitude", [1e-6, 1, 60, 1e5])
def test_unbounded_outputs_that_grow_or_shrink_at_every_step(backend, size, activation, magnitude):
    net = scaled(make("rnn", backend, INPUT, HIDDEN, activation=activation), weight=magnitude * HIDDEN**0.5, bias=0)
    x = normal(4, size, INPUT)
    x[1:] = 0  # so that the recurrent product is all there is
    assert_matches_reference(net, x)


@each_size
@pytest.mark.parametrize("variant", ["lstm", "gru"])
@pytest.mark.parametrize("magnitude", [1e-20, 1e-6, 60, 1e5, 1e20])
def test_huge_weights_on_tiny_values_and_tiny_weights_on_huge_ones(backend, size, variant, magnitude):
    net = scaled(make(variant, backend, INPUT, HIDDEN), weight=magnitude)
    state = random_state(net, size)
    state = (state[0] / magnitude, state[1]) if variant == "lstm" else state / magnitude
    assert_matches_reference(net, normal(1, size, INPUT) / np.float32(magnitude), state)


@each_size
@pytest.mark.parametrize("variant", ["lstm", "gru", "rnn", "lstm-activations"])
@pytest.mark.parametrize(("magnitude", "values"), [(1e-6, 1), (1e-6, 1e4), (60, 1e4), (1e5, 1), (1e5, 1e4)])
def test_a_run_whose_gates_are_all_linear_or_all_saturated(backend, size, variant, magnitude, values):
    # Among millions of huge sums a few cancel to less than their rounding error, and those gates are coin tosses in
    # any arithmetic. So the batch is made of copies of two sequences.
    net = scaled(make(variant, backend, INPUT, HIDDEN), weight=magnitude * HIDDEN**0.5)
    x, *state = (
        np.tile(each * values, (1, size // 2, 1)) for each in (normal(4, 2, INPUT), *parts(random_state(net, 2)))
    )
    assert_matches_reference(net, x, state if len(state) == 2 else state[0])


@each_size
@pytest.mark.parametrize("variant", ["lstm", "gru", "rnn"])
def test_every_step_of_a_run_whose_gates_are_mostly_saturated(backend, size, variant):
    # The other gates make the run chaotic: after a few steps plain float32 is wholly wrong too, and would excuse
    # anything. So each step is judged from the state that the run itself had.
    net, has_cell = scaled(make(variant, backend, INPUT, HIDDEN), weight=60 * HIDDEN**0.5), variant == "lstm"
    x, state = normal(4 if size > 2 else 100, size, INPUT), random_state(net, size)
    y, _, *cells = net(x, state, return_cells=has_cell)
    before = [np.concatenate([first, run[:-1]]) for first, run in zip(parts(state), (y, *cells), strict=True)]
    x, y, *cells = side_by_side([x, y, *cells])
    assert_result_matches((y, (y, *cells)), net, x, side_by_side(before))


@each_size
def test_one_sequences_huge_state_takes_nothing_from_another(backend, size):
    net, x = make("gru", backend, INPUT, HIDDEN), normal(3, size, INPUT)
    state = random_state(net, size)
    y, final = net(x, state)
    x[:, 0] *= 1e30
    state[:, 0] *= 1e30
    other_y, other_final = net(x, state)
    assert np.isfinite(other_y).all()
    assert_same_results((other_y[:, 1:], other_final[:, 1:]), (y[:, 1:], final[:, 1:]))


@each_size
def test_an_lstm_without_bounds(backend, size):
    # Outputs of 1e6 through ordinary weights would make each gate a coin toss at its threshold, in any arithmetic.
    net = scaled(make("lstm-activations", backend, INPUT, HIDDEN), weight_hh=1e-6)
    h, c = random_state(net, size)
    assert_matches_reference(net, normal(4, size, INPUT), (h, c * 1e6))


@each_size
def test_features_of_very_different_sizes(backend, size):
    net, sizes = make("lstm", backend, INPUT, HIDDEN), np.float32(10 ** np.linspace(-15, 15, INPUT))
    assert_matches_reference(scaled(net, weight_ih=1 / sizes), normal(2, size, INPUT) * sizes)


@each_size
def test_an_infinite_feature_saturates_the_gates(backend, size):
    x = normal(3, size, INPUT)
    x[1, 0, 7] = -np.inf
    y, _ = assert_matches_reference(make("lstm", backend, INPUT, HIDDEN), x)
    assert np.isfinite(y).all()


@pytest.mark.parametrize("width", [17, 515, 8192])
def test_the_error_does_not_grow_with_the_inputs_width(backend, width):
    net = make("rnn", backend, width, HIDDEN, activation="identity")
    assert_matches_reference(net, normal(1, 2 + 2_000_000 // width, width))


def test_a_long_sequence(backend):
    assert_matches_reference(make("lstm", backend, 8, HIDDEN), normal(3000, 2, 8))
