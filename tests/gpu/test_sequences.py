"""What only rnnkit's own kernels do: resets, cells at every step, and lengths that stay on the GPU."""

import numpy as np
import pytest

import rnnkit as rk
from tests.agreement import assert_matches_reference, assert_result_matches, assert_same_results, named
from tests.gpu.support import DEVICE_LIBRARIES, cuda_torch, make, moved, needs_gpu
from tests.variants import EQUATIONS, normal, random_ragged, random_resets, random_state

pytestmark = [needs_gpu, pytest.mark.parametrize("backend", ["fused", "blas"])]
LENGTHS = np.array([3, 7, 0, 5, 1, 7, 2])


@pytest.mark.parametrize("direction", [{}, {"reverse": True}, {"bidirectional": True}], ids=str)
@pytest.mark.parametrize("variant", EQUATIONS)
def test_resets_and_cells_in_every_form(backend, variant, direction):
    net, cells = make(variant, backend, num_layers=2, **direction), variant.startswith("lstm")
    state = random_state(net, 7)
    assert_matches_reference(net, random_ragged(net, LENGTHS), state, None, random_resets(LENGTHS.sum()), cells)
    assert_matches_reference(net, normal(8, 7, 5), state, LENGTHS, random_resets(8, 7), cells)
    assert_matches_reference(net.to(batch_first=True), normal(7, 4, 5), state, None, random_resets(7, 4), cells)
    assert_matches_reference(net, normal(6, 5), random_state(net), None, np.ones(6, bool), cells)


@pytest.mark.parametrize("variant", EQUATIONS)
def test_a_reset_stops_a_nan(backend, variant):
    x, resets = normal(6, 2, 5), np.zeros((6, 2), bool)
    x[1, 0], resets[3, 0] = np.nan, True
    y, _ = assert_matches_reference(make(variant, backend), x, resets=resets)
    assert np.isnan(y[:, 0]).all(axis=1).tolist() == [False, True, True, False, False, False]


def test_directions_with_their_own_activations(backend):
    net = make("gru", backend, bidirectional=True, candidate_activation=["relu", "tanh"])
    assert_matches_reference(net, random_ragged(net, LENGTHS))


@pytest.mark.parametrize("library", DEVICE_LIBRARIES)
@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8", "float32"])
def test_lengths_and_resets_on_the_gpu(backend, library, dtype):
    net = make("lstm", backend, num_layers=2, bidirectional=True, batch_first=True)
    x = normal(7, 8, 5)
    x[np.arange(8) >= LENGTHS[:, None]] = np.nan
    arguments = moved((x, random_state(net, 7), LENGTHS.astype(dtype), random_resets(7, 8)), library)
    assert_matches_reference(net, *arguments, return_cells=True)


def test_thousands_of_lengths_on_the_gpu(backend):
    net, lengths = make("gru", backend, bidirectional=True), np.random.default_rng(0).integers(0, 6, 2500)
    assert_matches_reference(net, *moved((normal(5, 2500, 5), random_state(net, 2500), lengths), "rnnkit"))


@pytest.mark.parametrize("bad", [-1, 8, 2**32 + 3, -(2**63), 2.5, np.nan])
def test_a_bad_length_on_the_gpu_makes_its_own_sequence_nan(backend, bad):
    net, x = make("lstm", backend, num_layers=2, bidirectional=True), rk.cuda.asarray(normal(7, 3, 5))
    want = named(net(x, lengths=[4, 0, 7], return_cells=True))
    got = named(net(x, lengths=rk.cuda.asarray(np.array([4, bad, 7])), return_cells=True))
    for name, array in got.items():
        want[name][:, 1] = np.nan
        np.testing.assert_allclose(array, want[name], atol=1e-6, err_msg=name)


def test_lengths_on_the_gpu_of_the_wrong_shape_or_type_are_named(backend):
    net, x = make("gru", backend), rk.cuda.asarray(normal(7, 3, 5))
    with pytest.raises(ValueError, match=r"lengths: expected 3, one for each sequence, got shape \(2,\)"):
        net(x, lengths=rk.cuda.asarray(np.array([1, 2])))
    with pytest.raises(TypeError, match="lengths: expected integers, got dtype bool"):
        net(x, lengths=rk.cuda.asarray(np.ones(3, bool)))


@pytest.mark.parametrize("hidden", [17, 256, 650])
def test_a_captured_call_follows_new_lengths_and_resets(backend, hidden):
    torch, net = cuda_torch(), make("lstm", backend, 5, hidden, bidirectional=True)
    x, lengths, resets = moved((normal(7, 7, 5), LENGTHS, random_resets(7, 7)), "torch")
    for _ in range(2):
        net(x, lengths=lengths, resets=resets)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # which any wait for the GPU would break
        result = net(x, lengths=lengths, resets=resets)
    for _ in range(3):
        lengths.copy_(7 - lengths.roll(1))
        resets.logical_not_()
        graph.replay()
        assert_same_results(result, assert_matches_reference(net, x, None, lengths, resets))


def test_calls_without_lengths_do_not_stand_in_for_one_with(backend):
    net, (x, lengths) = make("gru", backend), moved((normal(7, 7, 5), LENGTHS), "torch")
    for given in (None, None, None, lengths, lengths, lengths, None):
        assert_matches_reference(net, x, lengths=given)


@pytest.mark.parametrize("lengths_on_gpu", [False, True])
def test_repeated_calls_follow_their_own_lengths_and_resets(backend, lengths_on_gpu):
    net = make("lstm", backend, num_layers=2, bidirectional=True)
    for seed in range(8):
        x, flags = moved((normal(7, 7, 5, seed=seed), normal(8, 7, seed=seed) > 0.5), "torch")
        lengths = moved(np.roll(LENGTHS, seed), "torch") if lengths_on_gpu else np.roll(LENGTHS, seed // 4)
        assert_matches_reference(net, x, None, lengths, flags[1:])
    for resets in (flags[1:].T, flags[1:] * 0.5, flags[1:].cpu(), None):
        assert_matches_reference(net, x, None, lengths, resets)


def test_repeated_steps_follow_their_own_resets(backend):
    net = make("lstm", backend)
    x, state = moved((normal(3, 5), random_state(net, 3)), "torch")
    for resets in [*moved(normal(4, 3) > 0, "torch"), None, None, None]:
        y, final = net.step(x, state, resets)
        assert_result_matches((y[None], final), net, x[None], state, None, None if resets is None else resets[None])
