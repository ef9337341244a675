"""Calls are queued on the caller's stream, wait for nothing, and can overlap or be captured."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rnnkit as rk
from tests.agreement import assert_close, assert_same_results
from tests.gpu.support import BACKENDS, cuda_torch, make, moved, needs_gpu
from tests.variants import normal, random_state

pytestmark = [needs_gpu, pytest.mark.parametrize("backend", BACKENDS)]
BUSY_CYCLES = 10**9  # about half a second


@pytest.mark.parametrize("lengths", [None, [6, 2, 4]], ids=str)
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_call_queues_behind_the_current_streams_work_and_returns_at_once(backend, library, lengths):
    torch, net, values = cuda_torch(), make("lstm", backend), moved(normal(6, 3, 5), "torch")
    want, stream = net(values, lengths=lengths), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        late = torch.zeros_like(values)
        if library == "cupy":
            cupy = pytest.importorskip("cupy")
            x, current = cupy.from_dlpack(late), cupy.cuda.Stream.from_external(stream)
        else:
            x, current = late, torch.cuda.stream(stream)
        with current:
            net(x, lengths=lengths)  # fills this stream's pool
            torch.cuda.synchronize()
            torch.cuda._sleep(BUSY_CYCLES)
            late.copy_(values)
            result = net(x, lengths=lengths)
    assert not stream.query()
    stream.synchronize()
    assert_same_results(result, want)


def test_another_librarys_array_is_waited_for_and_outlives_the_call(backend):
    torch, net = cuda_torch(), make("gru", backend)
    x, values = rk.cuda.asarray(normal(6, 3, 5)), moved(random_state(net, 3), "torch")
    want = net(x, values)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        state = torch.zeros_like(values)
        torch.cuda._sleep(BUSY_CYCLES // 10)
        result = net(x, state.copy_(values))
        del state
        torch.full_like(values, np.nan)  # would reuse the state's memory
    assert_same_results(result, want)


def test_200_unsynchronised_calls_with_lengths_overwritten(backend):
    torch, net, x = cuda_torch(), make("lstm", backend, bidirectional=True), moved(normal(6, 4, 5), "torch")
    choices = np.random.default_rng(0).integers(0, 7, (40, 4))
    wanted = [net(x, lengths=choice) for choice in choices]
    lengths, results = np.zeros(4, np.int64), []
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES // 10)
        for call in range(200):
            lengths[:] = choices[call % 40]
            results.append(net(x, lengths=lengths))
            lengths[:] = -1
        net.close()  # with work in flight
    torch.cuda.synchronize()
    for call, result in enumerate(results):
        assert_same_results(result, wanted[call % 40])


@pytest.mark.parametrize(("library", "dtype"), [("numpy", "float32"), ("torch", "float32"), ("torch", "float16")])
def test_eight_threads_share_a_layer_while_it_is_closed(backend, library, dtype):
    net = make("lstm", backend, 32, 512, num_layers=2, dtype=dtype)
    inputs = [moved(normal(100 + i, 1 + 15 * (i % 2), 32, seed=i), library) for i in range(8)]
    wanted = [net(x) for x in inputs]
    torch = cuda_torch() if library == "torch" else None

    def work(i):
        if torch:
            torch.cuda.synchronize()
            torch.cuda.set_stream(torch.cuda.Stream())
        results = [net(inputs[i]) for _ in range(10)]
        net.close()
        for result in results:
            assert_same_results(result, wanted[i])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.parametrize("size", [3, 700])
@pytest.mark.parametrize("ragged", [False, True])
def test_a_captured_call_replays_on_new_data_whatever_ran_since(backend, size, ragged):
    torch, net = cuda_torch(), make("lstm", backend, bidirectional=True)
    x, lengths = moved(normal(6, size, 5), "torch"), np.arange(size) * 5 % 7 if ragged else None
    net(x, lengths=lengths)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = net(x, lengths=lengths)
    for other in range(1, 41):
        net(x[:, :3], lengths=[other % 7, other // 7, 6])
    x.mul_(-2)
    graph.replay()
    assert_same_results(result, net(x, lengths=lengths))


def test_a_layer_dropped_during_a_capture_is_released_after_it(backend):
    torch = cuda_torch()
    gc.collect()
    before, net, x = rk.cuda.live_handles(), make("gru", backend), moved(normal(6, 3, 5), "torch")
    net(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = 2 * x
        del net
        with pytest.raises(RuntimeError, match="make one before capturing"):
            make("gru", backend)(x)
    graph.replay()
    rk.cuda.empty_cache()
    assert_close(doubled, 2 * x, 0)
    assert not rk.cuda.live_handles() - before
