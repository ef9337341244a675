"""Every variant, backend, schedule, instruction set and dtype against the reference."""

import platform

import numpy as np
import pytest

import rnnkit as rk
from rnnkit.cpu import blas
from tests.agreement import assert_matches_reference
from tests.variants import EQUATIONS, VARIANTS, make, normal, random_ragged, random_resets, random_state

LENGTHS = [3, 7, 0, 1, 5, 7]  # the order that sorts them is not its own inverse


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("schedule", ["sequence", "batch"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(variant, backend, schedule, isa, dtype):
    options = {"backend": backend, "schedule": schedule, "dtype": dtype}
    cells = variant.startswith("lstm")

    net = make(variant, num_layers=2, bidirectional=True, **options)
    x = random_ragged(net, LENGTHS, dtype=dtype)
    state = random_state(net, len(LENGTHS), dtype=dtype)
    assert_matches_reference(net, x, state, resets=random_resets(sum(LENGTHS)), return_cells=cells)
    plan = net.plan(x)
    assert (plan.backend, plan.schedule) == (backend, schedule)
    assert isa.replace("amx", "avx512") in plan.kernel
    assert "openblas" in plan.kernel or backend == "fused"

    assert_matches_reference(make(variant, **options), normal(6, 2, 5, dtype=dtype))
    assert_matches_reference(make(variant, reverse=True, **options), rk.pad(x), lengths=LENGTHS, return_cells=cells)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("variant", ["lstm-peepholes", "gru", "gru-reset-before", "rnn"])
def test_every_width_up_to_two_vectors_and_around_larger_blocks(variant, backend, isa, dtype):
    for hidden in [*range(1, 34), 47, 63, 64, 65, 97, 129]:
        net = make(variant, 1 + hidden % 7, hidden, backend=backend, dtype=dtype)
        assert_matches_reference(net, random_ragged(net, [2, 3]), random_state(net, 2))


@pytest.mark.parametrize("variant", EQUATIONS)
def test_every_batch_size_around_the_register_tiles(variant, backend, isa):
    net = make(variant, hidden_size=37, backend=backend)
    for batch in [*range(1, 31), 63, 64, 65, 257]:
        assert_matches_reference(net, normal(3, batch, 5), random_state(net, batch))


@pytest.mark.parametrize("proj_size", [1, 15, 16, 17, 69])
def test_projection_widths(proj_size, backend, isa):
    net = make("lstm", hidden_size=70, proj_size=proj_size, num_layers=2, bidirectional=True, backend=backend)
    assert_matches_reference(net, random_ragged(net, LENGTHS), random_state(net, len(LENGTHS)), return_cells=True)


@pytest.mark.parametrize("variant", EQUATIONS)
@pytest.mark.parametrize("num_layers", [3, 4])
def test_deep_stacks(variant, num_layers, backend):
    for direction in ({}, {"reverse": True}, {"bidirectional": True}):
        net = make(variant, num_layers=num_layers, backend=backend, **direction)
        assert_matches_reference(net, random_ragged(net, LENGTHS), random_state(net, len(LENGTHS)))


@pytest.mark.parametrize("variant", ["lstm", "gru", "rnn"])
@pytest.mark.parametrize(("input_size", "hidden_size", "batch"), [(2048, 48, 9), (2048, 48, 1), (24, 650, 5)])
def test_long_sums_keep_float32_accuracy(variant, input_size, hidden_size, batch, backend):
    net = make(variant, input_size, hidden_size, backend=backend)
    assert_matches_reference(net, normal(8, batch, input_size), random_state(net, batch))


@pytest.mark.parametrize("variant", ["lstm", "gru", "rnn"])
@pytest.mark.parametrize("scale", [1e-6, 1e-3, 60])
def test_tiny_and_large_weights_keep_float32_accuracy(variant, scale, backend, isa):
    """One step of many sequences: over several, large weights amplify one chance rounding above all the others."""
    net = make(variant, backend=backend)
    net.load_state_dict({key: value * scale for key, value in net.state_dict().items()})
    assert_matches_reference(net, normal(1, 500, 5), random_state(net, 500))
    assert_matches_reference(net, normal(1, 500, 5))


@pytest.mark.parametrize("variant", ["lstm-everything", "gru", "gru-reset-before", "rnn-relu"])
@pytest.mark.parametrize("scale", [1e-20, 1, 1e6])
def test_products_large_enough_for_any_kernel(variant, scale, isa):
    """The input is scaled, and its weights inversely. One sequence holds a NaN, and one an infinity."""
    net = make(variant, 150, 130, bidirectional=True)
    net.load_state_dict(
        {key: value / scale if "_ih" in key and value.ndim == 2 else value for key, value in net.state_dict().items()}
    )
    x = random_ragged(net, 4 + np.arange(50) % 5)
    x.data[...] *= scale
    x[7][1, 3], x[20][2, 149] = np.nan, np.inf
    assert_matches_reference(net, x, random_state(net, 50))


def test_each_direction_has_its_own_activations(backend):
    net = make(
        "lstm",
        bidirectional=True,
        num_layers=2,
        gate_activation=["sigmoid", ("hard_sigmoid", 0.25, 0.5)],
        candidate_activation=["relu", "tanh"],
        cell_activation=[("scaled_tanh", 2, 0.5), "tanh"],
        backend=backend,
    )
    assert_matches_reference(net, random_ragged(net, LENGTHS))


@pytest.mark.parametrize(("reset_after", "h"), [(True, 0.231059), (False, 0.380797)])
def test_the_two_gru_formulas_differ_where_they_should(reset_after, h, backend):
    net = rk.GRU(1, 1, reset_after=reset_after, backend=backend)
    zeros = {key: np.zeros_like(value) for key, value in net.state_dict().items()}
    net.load_state_dict(zeros | {"bias_hh_l0": [0, 0, 1]})
    y, _ = net(np.zeros((1, 1)))  # without a state, the recurrent bias still counts
    assert y.item() == pytest.approx(h, abs=1e-6)


def test_dropout_never_acts_in_a_plain_call():
    assert_matches_reference(make("lstm", num_layers=2, dropout=0.9), normal(4, 2, 5))


@pytest.mark.skipif(platform.machine() != "aarch64", reason="needs an AArch64 processor")
def test_openblas_never_picks_its_sme_kernels():
    assert " armv8 " in blas.describe()
