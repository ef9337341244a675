"""One workload on the GPU: each way to run it is compared with float64, and then all are timed in turns."""

import argparse
import dataclasses
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch

import rnnkit as rk
from benchmarks import gpu_peers, gpu_training_peers, timing
from benchmarks.gpu_peers import Runner
from benchmarks.workloads import Workload
from rnnkit.cuda.cudnn.descriptors import Algorithm
from rnnkit.cuda.report import library_lines

# An error may reach these, or three times that of cuDNN's plain algorithm if that is more.
FLOORS = {"float64": 1e-12, "float32": 2e-6, "float16": 2 * 2**-10, "bfloat16": 2 * 2**-7}
PEERS_OPTIONS = ("dtype", "bias", "proj_size", "activation")  # for any other, the peers run the plain cell
HOPELESS = 4  # a way that takes this many times as long as cuDNN's plain algorithm is timed only once
UNTIL_REPLAYED = 5  # further calls, by the last of which rnnkit has built its graphs
MODULE = "module"  # among rnnkit's backends, this stands for rnnkit.torch
GRAPH, PADDED = " graph", " padded"  # endings of the contenders' names
ALGORITHMS = [algorithm.name for algorithm in Algorithm]


class Inaccurate(SystemExit):
    pass


class Race:
    """Contenders are named after rnnkit's backends, cuDNN's algorithms and "torch"."""

    def __init__(self, workload: Workload, trains: bool, backends: Sequence[str]) -> None:
        self.workload, self.trains, self.backends = workload, trains, backends
        self.ways: Any = gpu_training_peers if trains else gpu_peers
        self.inputs, self.net = self.ways.Inputs(workload), workload.layer(device="cuda")
        self.runners, self.times, self.errors = dict[str, Runner](), dict[str, float](), dict[str, float]()

    def own_runner(self, backend: str) -> Runner:
        if backend == MODULE:
            return self.ways.torch_runner(self.net, self.inputs, self.inputs.dtype, accelerated=True)
        return self.ways.rnnkit_runner(self.net.to(backend=backend), self.inputs)

    def exact(self) -> Any:
        """The outputs in float64: torch.nn's, or for a variant that it lacks, those of the "blas" backend."""
        if self.workload.options.keys() <= set(PEERS_OPTIONS):
            runner = self.ways.torch_runner(self.net, self.inputs, torch.float64)
        else:
            runner = self.ways.rnnkit_runner(self.net.to(dtype="float64", backend="blas"), self.inputs)
        return runner.outputs(runner.run())

    def enter_all(self, algorithms: Sequence[str]) -> None:
        """`algorithms` start with STANDARD. One that cuDNN refuses is left out."""
        want = peers_want = self.exact()
        options = {name: value for name, value in self.workload.options.items() if name in PEERS_OPTIONS}
        plain = self
        if options != self.workload.options:
            plain = Race(dataclasses.replace(self.workload, options=options), self.trains, ())
            peers_want = plain.exact()
        self._enter_peers(plain.net, self.inputs, algorithms, peers_want)
        if self.workload.ragged:  # without lengths their results are others, and so are not compared
            self._enter_peers(plain.net, self.ways.Inputs(self.workload.without_lengths()), algorithms, None, PADDED)
        self.tolerance = max(FLOORS[self.workload.layer_dtype], 3 * self.errors["STANDARD"])
        for backend in self.backends:
            self._enter(backend, partial(self.own_runner, backend), want, not (self.trains and backend == MODULE))
        for name, error in self.errors.items():
            if self._is_own(name) and not error <= self.tolerance:
                raise Inaccurate(f"{self.workload}: {name} has error {error:.1e}, above {self.tolerance:.1e}")

    def run(self, seconds: float, rounds: int) -> None:
        contenders = [
            timing.Contender(name, each.run, wait=torch.cuda.synchronize) for name, each in self.runners.items()
        ]
        self.times |= zip(self.runners, timing.race(contenders, seconds, rounds), strict=True)

    def peers(self) -> list[str]:
        return [name for name in self.times if not self._is_own(name)]

    def accurate(self, names: Iterable[str]) -> list[str]:
        """A padded run counts as accurate where the same algorithm is on the batch itself."""
        errors = {name: self.errors.get(name.replace(PADDED, "")) for name in names if name in self.times}
        return [name for name, error in errors.items() if error is not None and error <= self.tolerance]

    def fastest(self, names: Iterable[str]) -> str:
        return min(names, key=self.times.__getitem__)

    def _is_own(self, name: str) -> bool:
        return name.removesuffix(GRAPH) in self.backends

    def _enter_peers(self, net: rk.Layer, inputs: Any, algorithms: Sequence[str], want: Any, ending: str = "") -> None:
        direct = self.ways.cudnn_runners(net, inputs)
        for name in algorithms:
            try:
                self._enter(name + ending, partial(direct, Algorithm[name]), want)
            except rk.cuda.CudaError:
                if name == "STANDARD":
                    raise
        self._enter("torch" + ending, partial(self.ways.torch_runner, net, inputs, inputs.dtype), want, not self.trains)

    def _enter(self, name: str, make: Callable[[], Runner], want: Any, replays: bool = True) -> None:
        runner = make()
        result = runner.run()
        if want is not None:
            self.errors[name] = error_of(runner.outputs(result), want, self.trains and self.workload.has_kinks)
        for _ in range(UNTIL_REPLAYED * (name in self.backends)):
            runner.run()
        self.times[name] = once(runner)
        if (
            name.partition(" ")[0] in ("torch", self.backends[0])
            or self.times[name] < HOPELESS * self.times["STANDARD"]
        ):
            self.runners[name] = runner
            if replays:
                self._enter(name + GRAPH, partial(gpu_peers.replayed, runner), want, replays=False)


def error_of(got: Any, want: Any, by_median: bool = False) -> float:
    """The largest, or the median of the rows' largest, which passes over sequences that rounding took round a kink."""
    errors, sizes = (got - want).abs().amax(-1), want.abs().amax(-1)
    return float((errors[sizes > 0].median() if by_median else errors.max()) / sizes.max())


def once(runner: Runner) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    runner.run()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def add_timing_arguments(parser: argparse.ArgumentParser, seconds: float, rounds: int) -> None:
    parser.add_argument("--seconds", type=float, default=seconds, help="of timing for each row (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=rounds, help="turns of each contender (default: %(default)s)")
    parser.add_argument("--verbose", action="store_true", help="print every contender's time")


def begin() -> None:
    """Name the libraries, and hold PyTorch to float32."""
    print(*library_lines(), f"PyTorch: {torch.__version__}", sep="\n")
    if not (rk.cuda.is_available() and torch.cuda.is_available()):
        sys.exit("this benchmark needs a GPU, and a PyTorch built for CUDA")
    torch.backends.cudnn.allow_tf32 = False


def all_times(race: Race) -> str:
    return "    " + ", ".join(f"{name} {1e3 * seconds:.3f}" for name, seconds in race.times.items())
