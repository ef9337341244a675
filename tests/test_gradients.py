"""The gradients of every variant are right: in float64 by finite differences, and in float32 against those."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rnnkit as rk
from rnnkit.activations import DEFAULTS
from rnnkit.cpu import gradients
from rnnkit.cpu.division import Product
from rnnkit.cpu.isa import selected
from rnnkit.cpu.planner import Planner
from tests.agreement import FLOORS, assert_result_matches, assert_same_results
from tests.derivatives import assert_matches_differences, assert_same_gradients, cotangents, flat, gradients_of, pull
from tests.variants import EQUATIONS, VARIANTS, make, normal, random_ragged, random_resets, random_state

LENGTHS = [3, 0, 5, 1, 4]  # unsorted, by a sort that is not its own inverse


def ragged_arguments(net, lengths, dtype="float32"):
    state = random_state(net, len(lengths), dtype=dtype)
    return random_ragged(net, lengths, dtype=dtype), state, None, random_resets(sum(lengths), rate=0.15)


def exact_gradients(net, *arguments, **options):
    """Those of the plainest float64 path, which the finite differences vouch for."""
    return gradients_of(net.to(dtype="float64", backend="auto"), *arguments, **options)


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_matches_differences(variant, backend):
    net = make(variant, num_layers=2, bidirectional=True, dtype="float64", backend=backend)
    assert_matches_differences(net, *ragged_arguments(net, LENGTHS, "float64"))


@pytest.mark.parametrize("variant", [*EQUATIONS, "lstm-everything"])
def test_every_element_matches_differences(variant):
    net = make(variant, 2, 4, dtype="float64")
    assert_matches_differences(net, *ragged_arguments(net, [2, 3], "float64"), elements=True)


@pytest.mark.parametrize("name", DEFAULTS)
def test_activation_in_every_role(name):
    chosen = (name, *(0.3, 0.6)[: len(DEFAULTS[name])])
    roles = {"gate_activation": chosen, "candidate_activation": [chosen, "tanh"], "bidirectional": True, "seed": 0}
    for net in rk.LSTM(5, 9, cell_activation=chosen, dtype="float64", **roles), rk.GRU(5, 9, dtype="float64", **roles):
        x, state, _, _ = ragged_arguments(net, LENGTHS, "float64")
        assert_matches_differences(net, x, state)


@pytest.mark.parametrize("variant", ["lstm-peepholes", "gru-reset-before"])
@pytest.mark.parametrize("options", [{"num_layers": 3, "bidirectional": True}, {"num_layers": 4, "reverse": True}])
def test_deep_stacks(variant, options):
    net = make(variant, dtype="float64", **options)
    assert_matches_differences(net, *ragged_arguments(net, LENGTHS, "float64"))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("lengths", [None, [3, 0, 4, 1]])
def test_padded(batch_first, lengths):
    net = make("lstm-projected", num_layers=2, bidirectional=True, batch_first=batch_first, dtype="float64")
    rows = (4, 6) if batch_first else (6, 4)
    state = random_state(net, 4, dtype="float64")
    assert_matches_differences(net, normal(*rows, 5, dtype="float64"), state, lengths, random_resets(*rows))


@pytest.mark.parametrize("variant", ["lstm", "gru"])
def test_one_sequence(variant):
    net = make(variant, num_layers=2, dtype="float64")
    assert_matches_differences(net, normal(6, 5, dtype="float64"), random_state(net, dtype="float64"))


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_instruction_set_and_precision(variant, isa, monkeypatch):
    net = make(variant, 19, 37, num_layers=2, bidirectional=True)
    arguments = (*ragged_arguments(net, [7, 0, 9, 1, 4, 9, 2]), isinstance(net, rk.LSTM))
    single, double = gradients_of(net, *arguments), exact_gradients(net, *arguments)
    monkeypatch.delenv("RNNKIT_ISA")
    want = exact_gradients(net, *arguments)
    assert {array.dtype.name for array in single.values()} == {"float32"}
    assert_same_gradients(single, want, FLOORS["float32"])
    assert_same_gradients(double, want, FLOORS["float64"])


@pytest.mark.parametrize("variant", EQUATIONS)
def test_results_are_those_of_the_call(variant, backend, isa, monkeypatch):
    """A short vjp reads the weights in place, and so sums in another order. Divided alike, no bit differs."""
    net = make(variant, num_layers=2, bidirectional=True, backend=backend)
    arguments = (*ragged_arguments(net, LENGTHS), isinstance(net, rk.LSTM))
    assert_result_matches(net.vjp(*arguments)[0], net, *arguments[:-1])
    packed, choose, net = Planner.for_network(net._network, isa), Planner.choose, net.to()
    monkeypatch.setattr(Planner, "choose", lambda _, *extent: choose(packed, *extent))
    assert_same_results(net.vjp(*arguments)[0], net(*arguments))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sizes_beyond_one_block_of_the_large_products(dtype, backend):
    net = rk.LSTM(650, 150, seed=0, dtype=dtype, backend=backend)
    x, state, _, resets = ragged_arguments(net, [30] * 9 + [11] * 4, dtype)
    if dtype == "float64":
        assert_matches_differences(net, x, state, None, resets)
    else:
        assert_same_gradients(gradients_of(net, x, state), exact_gradients(net, x, state), FLOORS["float32"])


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_any_loss_scale_keeps_the_accuracy(scale):
    net = make("lstm", 40, 64, num_layers=2)
    x = normal(6, 32, 40)
    result, backward = net.vjp(x)
    scaled = flat(pull(backward, {name: array * scale for name, array in cotangents(result).items()}))
    want = {name: array * scale for name, array in exact_gradients(net, x).items()}
    assert_same_gradients(scaled, want, FLOORS["float32"])


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_division_of_the_work_gives_the_same_gradients(data):
    def draw(*values):
        return data.draw(st.sampled_from(values))

    hidden, variant = draw(4, 16, 40, 70, 130), draw(*EQUATIONS, "lstm-peepholes")
    options = {"num_layers": draw(1, 2, 3), "bidirectional": draw(False, True), "backend": draw("fused", "blas")}
    options |= {"proj_size": hidden * 2 // 3} if variant == "lstm-projected" else {}
    dtype = "float32" if selected() == "amx" else "float64"  # the stricter, but the tile unit has only float32
    net = make(variant, draw(1, 5, 70), hidden, dropout=draw(0, 0.3), dtype=dtype, **options)
    lengths = [6, *data.draw(st.lists(st.integers(0, 9), min_size=2, max_size=20))]
    arguments = (*ragged_arguments(net, lengths, dtype), isinstance(net, rk.LSTM))
    want = exact_gradients(net, *arguments, seed=5)

    def drawn_division(planner, never=None):
        input_product, recurrent_product = draw(*(pair for pair in planner.products if never not in pair))
        return choose(planner, 1, 1, 1, 1)._replace(
            teams=draw(1, 2, 3),
            team_size=draw(1, 2, 3),
            relay=1 if never else draw(1, 1, 2),
            chunk_rows=draw(1, 96),
            groups=draw(1, 2, 5),
            group_limit=draw(1, 7, 64),
            input_product=Product(input_product),
            recurrent_product=Product(recurrent_product),
        )

    choose, threads = Planner.choose, rk.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Planner, "choose", lambda planner, *_: drawn_division(planner))
        patch.setattr(
            gradients, "_division", lambda planner, *_: (drawn_division(planner, Product.IN_PLACE), draw(1, 2, 3, 4, 5))
        )
        patch.setattr("rnnkit.cpu.threads.limit", max(threads, 5))
        got = gradients_of(net, *arguments, seed=5)
    assert_same_gradients(got, want, FLOORS[dtype])


@pytest.mark.parametrize("pre_activation", [20, -20, 89, -89, 1e4, -1e4, 1e30, -1e30])
@pytest.mark.parametrize("variant", ["lstm-peepholes", "gru", "gru-reset-before", "rnn"])
def test_saturated_gates_have_finite_gradients(variant, pre_activation):
    net = make(variant)
    weights = net.state_dict()
    weights["bias_ih_l0"][:] = pre_activation
    net.load_state_dict(weights)
    arguments = normal(4, 8, 5), random_state(net, 8)
    got, want = gradients_of(net, *arguments), exact_gradients(net, *arguments)
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=0, atol=2e-6, equal_nan=False)


def test_a_reset_gate_that_underflows_leaves_the_rest_right():
    net = make("gru", dtype="float64")
    weights = net.state_dict()
    weights["bias_ih_l0"][:17] = -1e4
    net.load_state_dict(weights)
    assert_matches_differences(net, *ragged_arguments(net, LENGTHS, "float64"))
