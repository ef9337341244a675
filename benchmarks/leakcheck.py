"""Checks that layers release everything they take from cuDNN and the GPU: python -m benchmarks.leakcheck

Without a GPU, it checks the lifecycle of the descriptors alone, on the real cuDNN library.
"""

import argparse
import ctypes
import gc
import itertools
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import rnnkit as rk
from rnnkit.cuda import device
from rnnkit.cuda.cudnn import api
from rnnkit.cuda.cudnn.descriptors import Algorithm, Descriptors, Rnn, Shape
from rnnkit.cuda.driver import cu

Job = Callable[[], Any]
INJECTED_STATUS = 4000  # CUDNN_STATUS_INTERNAL_ERROR
# Bytes by which memory may grow after the warm-up. Losing one descriptor in each of 10,000 cycles exceeds this.
HOST_ALLOWANCE, DEVICE_ALLOWANCE = 2**20, 0


class LeakError(Exception):
    pass


class Interposer:
    """Stands between rnnkit and cuDNN: keeps its own account of what exists, and can make one call fail."""

    def __init__(self, failing_call: int | None = None) -> None:
        self.failing_call, self.calls = failing_call, list[str]()
        self.existing: set[int] = set()
        self.destroyed_twice = 0

    def _forward(self, name: str, function: Any, *arguments: Any) -> int:
        fails = len(self.calls) == self.failing_call
        self.calls.append(name)
        if name.startswith("Destroy"):
            if arguments[0] not in self.existing:
                self.destroyed_twice += 1
                return 0
            self.existing.remove(arguments[0])
        elif fails:
            return INJECTED_STATUS
        status: int = function(*arguments)
        if name.startswith("Create") and status == 0:
            self.existing.add(ctypes.c_void_p.from_address(arguments[0]).value or 0)
        return INJECTED_STATUS if fails else status

    @contextmanager
    def installed(self) -> Iterator[None]:
        def interposed(name: str, function: Any) -> Any:
            return type(function)(lambda *arguments: self._forward(name, function, *arguments))

        table = api.functions()
        with mock.patch.dict(table, {name: interposed(name, function) for name, function in table.items()}):
            yield


def random_layer(random: np.random.Generator, **options: Any) -> rk.Layer:
    cell = (rk.LSTM, rk.GRU, rk.RNN)[random.integers(3)]
    sizes = (8 * random.integers(1, 4), 8 * random.integers(1, 4), random.integers(1, 3))
    dtype = ("float32", "float16")[random.integers(2)]
    options |= {"bidirectional": bool(random.integers(2)), "dtype": dtype, "device": "cuda", "backend": "cudnn"}
    return cell(*sizes, seed=0, **options)


def random_lengths(random: np.random.Generator) -> Any:
    """Equal or not, as cuDNN has other algorithms for each."""
    size = random.integers(1, 9)
    return random.integers(1, 5, size) if random.integers(2) else np.full(size, random.integers(1, 5))


def layer_job(seed: int) -> tuple[Job, Job]:
    """Functions that run a new layer on a new shape, and that release it: by close, `with`, or garbage collection."""
    random = np.random.default_rng(seed)
    nets, lengths = [random_layer(random, backend="cudnn")], random_lengths(random)
    x = random.standard_normal((lengths.max(), len(lengths), nets[0].options["input_size"]))
    ways = (lambda net: net.close(), lambda net: net.cudnn_cache.__exit__(), lambda net: nets.clear())
    return lambda: nets[0](x, lengths=lengths)[0], lambda: ways[seed % 3](nets[0])


def descriptor_job(seed: int) -> tuple[Job, Job]:
    """The same for the descriptors that such a call would make."""
    random, made = np.random.default_rng(seed), []
    size = int(random.integers(1, 64))
    rnn = Rnn(("lstm", "gru", "tanh")[seed % 3], 8, size, size, 1 + seed % 4, 1 + seed % 2, "float32", False)
    shape = Shape.of(-np.sort(-random_lengths(random)))
    return lambda: made.append(
        Descriptors(rnn, Algorithm.STANDARD, shape, api.create("dropout_descriptor"))
    ), made.clear


def require(condition: object, message: str) -> None:
    if not condition:
        raise LeakError(message)


def check_failures(job: Callable[[int], tuple[Job, Job]], seed: int) -> list[str]:
    """Fail each of the job's cuDNN calls in turn. It must say so, work when tried again, and leave nothing."""
    run, release = job(seed)
    expected = run()
    release()
    rk.cuda.empty_cache()
    before = rk.cuda.live_handles()
    for failing_call in itertools.count():
        interposer, reported = Interposer(failing_call), list[str]()
        # A destructor cannot raise, so Python hands its error to this hook.
        with interposer.installed(), mock.patch("sys.unraisablehook", lambda event, seen=reported: seen.append("hook")):
            run, release = job(seed)
            try:
                result = run()
            except rk.cuda.CudaError as error:
                reported.append(str(error))
                result = run()
            release()
            try:
                rk.cuda.empty_cache()  # destroys the handle, which would otherwise wait for the next layer
            except rk.cuda.CudaError as error:
                reported.append(str(error))
        where = f"with call {failing_call} failing, {interposer.calls[failing_call:][:1]}"
        require(np.array_equal(result, expected), f"{where}: the result changed")
        require(rk.cuda.live_handles() == before, f"{where}: {rk.cuda.live_handles() - before} stayed live")
        require(not interposer.existing, f"{where}: {len(interposer.existing)} objects were never destroyed")
        require(not interposer.destroyed_twice, f"{where}: an object was destroyed twice")
        if failing_call >= len(interposer.calls):
            return interposer.calls
        require(len(reported) == 1, f"{where}: expected one error, got {reported}")
    raise AssertionError


def memory_in_use(on_gpu: bool) -> tuple[int, int]:
    """Resident bytes of this process, and bytes taken on the GPU by all processes."""
    gc.collect()
    free = total = 0
    if on_gpu:
        rk.cuda.empty_cache()
        with device.get():
            free, total = cu.cuMemGetInfo()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize(), total - free


def check_cycles(job: Callable[[int], tuple[Job, Job]], cycles: int, on_gpu: bool) -> None:
    """The libraries load kernels and fill caches for each new shape, so the warm-up meets every shape first."""
    shapes = max(1, cycles // 20)

    def run_all(count: int) -> tuple[int, int]:
        for cycle in range(count):
            run, release = job(cycle % shapes)
            run()
            release()
            require(not rk.cuda.live_handles(), f"cycle {cycle}: {rk.cuda.live_handles()} stayed live")
        return memory_in_use(on_gpu)

    before, start = run_all(2 * shapes), time.perf_counter()
    host, gpu = (after - first for first, after in zip(before, run_all(cycles), strict=True))
    growth = f"host memory {host / 1024:+.0f} KiB" + f", device memory {gpu / 1024:+.0f} KiB" * on_gpu
    print(f"{cycles} cycles over {shapes} shapes in {time.perf_counter() - start:.1f} s: no live handles, {growth}")
    require(host <= HOST_ALLOWANCE and gpu <= DEVICE_ALLOWANCE, f"memory is not level: {growth}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=10_000)
    cycles = parser.parse_args().cycles
    on_gpu = rk.cuda.is_available()
    job = layer_job if on_gpu else descriptor_job
    try:
        print(f"cuDNN {api.version()}")
        if not on_gpu:
            print("No GPU: checking descriptors only. Skipped: handles, weights, running, and device memory.")
        calls = [call for seed in range(3) for call in check_failures(job, seed)]
        print(f"{len(calls)} injected failures in {len(set(calls))} functions: each reported, nothing left behind")
        check_cycles(job, cycles, on_gpu)
    except (LeakError, rk.cuda.UnavailableError) as error:
        sys.exit(f"leakcheck failed: {error}")


if __name__ == "__main__":
    main()
