"""The GPU's gradients are the CPU's float64 ones, which finite differences vouch for."""

import itertools

import numpy as np
import pytest

import rnnkit as rk
from rnnkit.cuda.fused import lanes, planner
from tests.agreement import FLOORS
from tests.derivatives import assert_matches_differences, assert_same_gradients, cotangents, flat, gradients_of, pull
from tests.gpu.support import BACKENDS, SERVED, assert_gradients_match, make, moved, needs_gpu, stacked
from tests.gpu.tiers import TIERS, check_gradients_of_many_tiles
from tests.variants import EQUATIONS, normal, random_ragged, random_resets, random_state

pytestmark = needs_gpu
own_backends = pytest.mark.parametrize("backend", ["fused", "blas"])
LENGTHS = [3, 0, 5, 1, 4]  # unsorted, by a sort that is not its own inverse


@pytest.mark.parametrize(("backend", "variant"), [(backend, each) for backend in BACKENDS for each in SERVED[backend]])
def test_every_variant(backend, variant):
    net = stacked(variant, backend)
    extras = () if backend == "cudnn" else (None, random_resets(sum(LENGTHS)), isinstance(net, rk.LSTM))
    assert_gradients_match(net, random_ragged(net, LENGTHS), random_state(net, 5), *extras)


@pytest.mark.parametrize("variant", [*EQUATIONS, "lstm-everything"])
def test_float64_matches_differences(variant):
    net = stacked(variant, "blas", dtype="float64")
    x, state = random_ragged(net, LENGTHS, dtype="float64"), random_state(net, 5, dtype="float64")
    assert_matches_differences(net, x, state, None, random_resets(sum(LENGTHS)))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("variant", "options"),
    [("lstm", {"dtype": "float16"}), ("gru", {"dtype": "bfloat16"}), ("lstm", {"tf32": True})],
    ids=["float16", "bfloat16", "tf32"],
)
def test_lower_precisions(backend, variant, options):
    net = stacked(variant, backend, **options)
    assert_gradients_match(net, normal(6, 5, 5), random_state(net, 5), LENGTHS)


@pytest.mark.parametrize("team", TIERS, ids=str)
@pytest.mark.parametrize(
    ("variant", "dtype"),
    [*((each, "float32") for each in EQUATIONS), ("lstm-peepholes", "float16"), ("gru-paddle", "bfloat16")],
)
def test_every_tier(team, variant, dtype, monkeypatch):
    check_gradients_of_many_tiles(monkeypatch, team, variant, dtype)


@pytest.mark.parametrize(
    ("variant", "hidden", "dtype"),
    [("lstm", 1, "float32"), ("gru", 333, "float32"), ("lstm", 1024, "float32"), ("lstm", 256, "float16")],
)
def test_hidden_sizes_at_several_batch_sizes(variant, hidden, dtype):
    net = make(variant, "fused", 24, hidden, dtype=dtype, bidirectional=True)
    for size in (1, 20, 150):
        assert_gradients_match(net, random_ragged(net, (np.arange(size) + 3) % 4), random_state(net, size))


def test_weights_that_fit_on_chip_going_forwards_only(monkeypatch):
    choose = planner.choose_layouts
    monkeypatch.setattr(planner, "choose_layouts", lambda *given: () if given[-1] else choose(*given))
    monkeypatch.setattr(lanes, "choose_group", lambda *given: None)
    net = stacked("gru", "fused")
    assert_gradients_match(net, random_ragged(net, LENGTHS), random_state(net, 5))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("options", [{"num_layers": 3}, {"num_layers": 4, "bidirectional": False, "reverse": True}])
def test_deep_stacks_in_every_form(backend, options):
    net = stacked("lstm", backend, **options)
    assert_gradients_match(net, normal(4, 5), random_state(net))
    assert_gradients_match(net, normal(1, 3, 5))
    assert_gradients_match(net, normal(6, 5, 5), random_state(net, 5), LENGTHS)
    assert_gradients_match(net.to(batch_first=True), normal(5, 6, 5), None, LENGTHS)


@own_backends
def test_lengths_and_resets_on_the_device(backend):
    net = stacked("lstm", backend)
    arguments = normal(6, 5, 5), random_state(net, 5), np.array(LENGTHS), random_resets(6, 5)
    assert_gradients_match(net, *moved(arguments, "rnnkit"), True)
    dx = gradients_of(net, *moved((*arguments[:2], np.array([3, -1, 5, 7, 4])), "rnnkit"))["x"]
    assert np.isnan(dx).all(axis=(0, 2)).tolist() == np.isnan(dx).any(axis=(0, 2)).tolist() == [0, 1, 0, 1, 0]


@own_backends
@pytest.mark.parametrize(("variant", "dtype"), [("lstm-projected", "float32"), ("gru", "float32"), ("lstm", "float16")])
def test_a_long_batch_goes_back_in_halves(backend, variant, dtype, monkeypatch):
    monkeypatch.setattr("rnnkit.cuda.training.backward.MOST_BYTES_AT_ONCE", 0)
    net = make(variant, backend, num_layers=2, dropout=0.2, dtype=dtype)
    for steps, size in (1, 2), (2, 2), (7, 90):
        arguments = normal(steps, size, 5), random_state(net, size), None, random_resets(steps, size), variant != "gru"
        assert_gradients_match(net, *arguments, seed=1)


@pytest.mark.parametrize("shape", [(70_000, 1), (1, 70_000)])
def test_many_steps_or_sequences(shape):
    assert_gradients_match(stacked("lstm", "fused", num_layers=1), normal(*shape, 5))


@own_backends
@pytest.mark.parametrize("scale", [1e-25, 1e-12, 1e12, 1e25])
def test_any_loss_scale_keeps_the_accuracy(backend, scale):
    assert_gradients_match(stacked("lstm", backend), normal(6, 9, 5), scale=scale)


@own_backends
def test_each_sequence_and_feature_keeps_its_own_accuracy(backend):
    net, sizes = stacked("gru", backend, num_layers=1), np.float32([1e-15, 1e-6, 1, 1e6, 1e15])
    net.load_state_dict({key: array / (sizes if "weight_ih" in key else 1) for key, array in net.state_dict().items()})
    x, dy = normal(6, 5, 5) * sizes, normal(6, 5, 34) * sizes[:, None]
    got, want = (flat(each.vjp(x)[1](dy)) for each in (net, net.to("cpu", dtype="float64", backend="auto")))
    evened = [{"x": each["x"] * sizes / sizes[:, None], "weight": each["weight_ih_l0"] / sizes} for each in (got, want)]
    assert_same_gradients(*evened, FLOORS["float32"])


@own_backends
@pytest.mark.parametrize("pre_activation", [20, -89, 1e4, -1e30])
def test_saturated_gates_have_finite_gradients(backend, pre_activation):
    net = stacked("lstm-peepholes", backend, num_layers=1)
    net.load_state_dict(net.state_dict() | {"bias_ih_l0": np.full(68, pre_activation)})
    assert_gradients_match(net, normal(4, 8, 5), random_state(net, 8))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("variant", ["lstm-projected", "gru"])
def test_a_seed_gives_the_mask_of_the_cpu(backend, variant):
    net = stacked(variant, backend, num_layers=3, dropout=0.4)
    assert_gradients_match(net, random_ragged(net, LENGTHS), random_state(net, 5), seed=3)
    assert_gradients_match(net, normal(6, 5, 5), None, LENGTHS, seed=2**70)
    assert_gradients_match(net, normal(2, 5), training=False)


@pytest.mark.parametrize("backend", BACKENDS)
def test_skipping_a_gradient_changes_no_other(backend):
    net = stacked("lstm", backend)
    result, backward = net.vjp(random_ragged(net, LENGTHS), random_state(net, 5))
    given = cotangents(result)
    everything = flat(pull(backward, given))
    for wrt in itertools.combinations(("x", "state", "params"), 2):
        gradients = flat(pull(backward, given, wrt=wrt))
        assert_same_gradients(gradients, {name: everything[name] for name in gradients})
    for only in given:
        zeroed = {name: array * (name == only) for name, array in given.items()}
        assert_same_gradients(flat(pull(backward, {"c": None} | {only: given[only]})), flat(pull(backward, zeroed)))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("variant", ["lstm-projected", "gru"])
def test_padding_is_never_read_and_has_no_gradient(backend, variant):
    net = stacked(variant, backend)
    x, state = random_ragged(net, LENGTHS), random_state(net, 5)
    result, backward = net.vjp(x, state)
    given = cotangents(result)
    want = pull(backward, given)
    _, backward = net.vjp(rk.pad(x, value=np.nan, length=9), state, LENGTHS)
    given["y"] = rk.pad(x.with_data(given["y"]), value=np.nan, length=9)
    got = flat(pull(backward, given))
    assert_same_gradients(got, flat(want._replace(x=rk.pad(want.x, length=9))), FLOORS["float32"])
    assert not got["x"][np.arange(9)[:, None] >= LENGTHS].any()


@own_backends
@pytest.mark.parametrize("variant", EQUATIONS)
def test_a_nan_stays_in_its_episode(backend, variant):
    net, x, resets = stacked(variant, backend), normal(6, 8, 5), np.zeros((6, 8), bool)
    x[2, 1, 0], resets[[2, 4], 1] = np.nan, True
    spoilt = np.isnan(gradients_of(net, x, None, None, resets)["x"]).any(axis=-1)
    assert np.argwhere(spoilt).tolist() == [[2, 1], [3, 1]]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("shape", "lengths"), [((3, 3), [0, 0, 0]), ((0, 3), None), ((4, 0), None)])
def test_without_steps_the_state_gradient_passes_through(backend, shape, lengths):
    net = stacked("lstm", backend)
    result, backward = net.vjp(normal(*shape, 5), random_state(net, shape[1]), lengths)
    given = cotangents(result)
    zeros = {name: np.zeros_like(array) for name, array in net.state_dict().items()}
    want = {"x": np.zeros((*shape, 5)), "h": given["h"], "c": given["c"]} | zeros
    assert_same_gradients(flat(pull(backward, given)), want)
