"""The modules among PyTorch's processes, threads and streams."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

from tests.processes import python, run_script
from tests.torch_modules import data_parallel
from tests.torch_modules.support import INPUT, assert_same, make, outputs


def test_distributed_data_parallel_gives_one_processs_gradients(device, tmp_path):
    train = partial(python, data_parallel.__file__, tmp_path, device, GLOO_SOCKET_IFNAME="lo")
    with ThreadPoolExecutor(2) as pool:
        for process in pool.map(train, range(2)):
            assert process.returncode == 0, process.stderr
    want = data_parallel.train(data_parallel.model().double(), slice(None))
    for rank in range(2):
        assert_same(torch.load(tmp_path / f"{rank}.pt"), want, 2e-6)


def test_pytorchs_thread_setting_and_a_fork(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # or autograd starts a thread for the GPU, and then refuses to fork
    run_script("""
    import os, sys, torch, rnnkit
    import rnnkit.torch

    def threads_after_training(count):
        torch.set_num_threads(count)
        before = len(os.listdir("/proc/self/task"))
        y, _ = module(x)
        gradients = torch.autograd.grad(y, list(module.parameters()), y)
        return len(os.listdir("/proc/self/task")) - before

    torch.set_num_threads(1)
    torch.ones(1, requires_grad=True).backward()  # which may start a thread in NVIDIA's driver
    module, x = rnnkit.torch.LSTM(64, 256), torch.randn(30, 64, 64)
    rnnkit.set_num_threads(4)
    assert threads_after_training(1) == 0
    rnnkit.set_num_threads(1)
    assert threads_after_training(2) == 1
    assert sys.float_info.min / 2 > 0 and (torch.full([10**6], 1e-39) * 1.5).view(torch.int32).all()
    assert "torch._dynamo" not in sys.modules, "which takes a second to import"
    child = os.fork()
    threads_after_training(2)
    os._exit(0 if child == 0 else os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """)


def test_memory_levels_off_over_calls_and_modules():
    run_script("""
    import random, resource
    import rnnkit.torch  # before PyTorch, this time
    import torch

    def peak_after(calls):
        losses = []  # which users keep, with their graphs
        for index in range(calls):
            if index % 5 == 0:
                module = rnnkit.torch.LSTM(8, 32, dropout=0.1, num_layers=2)
            losses.append(module(torch.ones(random.randint(1, 20), random.randint(1, 8), 8))[0].sum())
            losses[-1].backward()
            del losses[:-300]
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    torch.set_num_threads(1)
    before = peak_after(500)
    assert peak_after(1500) - before < 8, "MiB"
    """)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
class TestOnTheGpu:
    def test_unsynchronised_training_on_a_side_stream(self, device, engine_only):
        module, x = make("LSTM", device), torch.randn(6, 3, INPUT, device=device)
        cases = [[6, 0, 3], [1, 5, 2]]
        lengths, got = torch.zeros(3, dtype=torch.int64), []
        weights, stream = list(module.parameters()), torch.cuda.Stream()
        want = [outputs(module(x, lengths=each)) for each in cases]
        want = [[each.detach() for each in (*own, *torch.autograd.grad(own, weights, own))] for own in want]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10**8)  # so that work on any other stream would come too early
            for index in range(200):
                results = outputs(module(x + 0, lengths=lengths.copy_(torch.tensor(cases[index % 2]))))
                lengths.zero_()
                got.append([*results, *torch.autograd.grad(results, weights, results)])
        stream.synchronize()
        for index, each in enumerate(got):
            assert_same(each, want[index % 2])

    def test_memory_is_pytorchs_and_comes_back(self, device, engine_only):
        module, x = make("LSTM", device), torch.randn(200, 50, INPUT, device=device)
        torch.autograd.grad(module(x)[0].sum(), module.weight_hh_l0)
        before = torch.cuda.memory_allocated()
        y, state = module(x)
        assert torch.cuda.memory_allocated() - before > 4 * y.nbytes  # the gates of every step
        torch.autograd.grad(y.sum(), module.weight_hh_l0)
        del y, state
        assert torch.cuda.memory_allocated() == before

    def test_lengths_on_the_gpu_do_not_synchronise(self, device, engine_only):
        module, x, lengths = make("LSTM", device), torch.randn(6, 3, INPUT).cuda(), torch.tensor([6, 0, 3]).cuda()
        y = module(x, lengths=lengths)[0]
        want = [y.detach(), *torch.autograd.grad(y, module.weight_hh_l0, y)]
        del y
        graph, given = torch.cuda.CUDAGraph(), torch.ones_like(lengths)
        with torch.cuda.graph(graph):  # which would fail at any wait for the GPU
            y = module(x, lengths=given)[0]
            got = [y, *torch.autograd.grad(y, module.weight_hh_l0, y)]
        given.copy_(lengths)
        graph.replay()
        assert_same(got, want)
