"""A call that keeps coming in one form is replayed as CUDA graphs, which must follow its arrays wherever they lie."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rnnkit as rk
from rnnkit.cuda import few_rows, recurrent_product
from tests.agreement import assert_close, assert_same_results
from tests.derivatives import assert_same_gradients, flat
from tests.gpu.support import cuda_torch, make, moved, needs_gpu, stacked
from tests.gpu.tiers import TIERS, force
from tests.variants import normal, random_resets, random_state

pytestmark = needs_gpu
CALLS = 9
LENGTHS = np.array([6, 0, 3, 5])


def graphs():
    gc.collect()
    return rk.cuda.live_handles()["executable_graph"]


def outcome(net, x, *arguments):
    result, backward = net.vjp(x, *arguments)
    return net(x, *arguments), result, flat(backward(*result))


def assert_replays_match_first_calls(net, lengths=None, library="rnnkit"):
    """Every call's arrays stay alive, so that no two lie in one place."""
    before = graphs()
    inputs = [
        (
            moved(normal(6, 4, 5, seed=i), library),
            moved(random_state(net, 4), library),
            lengths,
            random_resets(6, 4) ^ (i % 2 > 0),
        )
        for i in range(CALLS)
    ]
    outcomes = [outcome(net, *each) for each in inputs]
    assert graphs() >= before + 3
    for each, (*results, gradients) in zip(inputs, outcomes, strict=True):
        net.close()
        *wanted, wanted_gradients = outcome(net, *each)
        for result, want in zip(results, wanted, strict=True):
            assert_same_results(result, want)
        assert_same_gradients(gradients, wanted_gradients)
    assert graphs() == before


@pytest.mark.parametrize("team", TIERS, ids=str)
def test_every_tier(team, monkeypatch):
    force(monkeypatch, team)
    assert_replays_match_first_calls(stacked("lstm", "fused"), LENGTHS)


@pytest.mark.parametrize("backend", ["fused", "blas"])
@pytest.mark.parametrize("library", ["rnnkit", "torch", "cupy"])
@pytest.mark.parametrize("on_device", [False, True])
def test_every_library(backend, library, on_device):
    lengths = moved(LENGTHS, library) if on_device else None
    assert_replays_match_first_calls(stacked("gru-reset-before", backend, dtype="float16"), lengths, library)


def test_few_rows_and_their_transposed_weights(monkeypatch):
    monkeypatch.setattr(recurrent_product, "_quickest", recurrent_product._quickest.__wrapped__)
    for estimate in "microseconds", "transposing_microseconds":
        monkeypatch.setattr(few_rows, estimate, lambda *given: 0)
    assert_replays_match_first_calls(stacked("lstm", "blas", dtype="float64"), LENGTHS)


@pytest.mark.parametrize(("size", "hidden"), [(1, 37), (900, 700)], ids=["kernels", "cublas"])
@pytest.mark.parametrize("layers", [1, 3])
def test_a_stream_of_steps(size, hidden, layers):
    net, x = make("lstm", "fused", 5, hidden, num_layers=layers), moved(normal(CALLS, size, 5), "torch")
    states = [moved(random_state(net, size), "torch")]
    for row in x:
        states.append(net.step(row, states[-1])[1])
    for row, before, after in zip(x, states, states[1:], strict=False):
        net.close()
        for got, want in zip(after, net.step(row, before)[1], strict=True):
            assert_close(got, want, 0)


def test_another_form_in_between_and_each_calls_own_dropout():
    net, x = stacked("lstm", "fused", dropout=0.5), moved(normal(6, 4, 5), "torch")
    state = moved(random_state(net, 4), "torch")
    wanted = [net(x), net(x, state), *(net.vjp(x, seed=seed)[0] for seed in range(CALLS))]
    for i in range(3 * CALLS):
        assert_same_results(net(x, None if i % CALLS else state), wanted[i % CALLS == 0])
        assert_same_results(net.vjp(x, seed=i % CALLS)[0], wanted[2 + i % CALLS])


def test_a_replayed_call_waits_for_nothing_and_can_still_be_captured():
    torch, net, x = cuda_torch(), stacked("lstm", "fused"), moved(normal(CALLS, 6, 4, 5), "torch")
    wanted, stream, graph = [net(each) for each in x], torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        [net(each) for each in x]  # fills this stream's pool
        torch.cuda._sleep(10**9)
        results = [net(each) for each in x]
    assert not stream.query()
    with torch.cuda.graph(graph, stream=stream):
        results.append(net(x[0]))
    graph.replay()
    torch.cuda.synchronize()
    for result, want in zip(results, [*wanted, wanted[0]], strict=True):
        assert_same_results(result, want)


def test_threads_on_one_stream_keep_their_own_arrays():
    net = stacked("lstm", "fused")
    inputs = [moved(normal(6, 4, 5, seed=i), "torch") for i in range(4)]
    wanted = [net(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(net, inputs * 100))
    for result, want in zip(results, wanted * 100, strict=True):
        assert_same_results(result, want)


def test_a_very_long_loop_is_not_noted():
    net, x, before = make("rnn", "blas"), moved(normal(30_000, 1, 5), "torch"), graphs()
    first, *others = [net(x) for _ in range(5)]
    assert graphs() == before
    assert_same_results(others[-1], first)
