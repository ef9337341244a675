"""float32 on the CPU: rnnkit against the best of PyTorch, ONNX Runtime and OpenVINO, or in training against PyTorch.

Each peer gets its fastest form of input and its fastest thread count up to the limit; rnnkit is only told the limit.
Results are compared before anything is timed. Times are warm medians of the public call, in interleaved rounds.
"""

import argparse
import contextlib
import ctypes
import dataclasses
import importlib
import importlib.util
import multiprocessing
import os
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rnnkit as rk
from benchmarks import cpu_training, timing, workloads
from benchmarks.cpu_peers import FORMS, Form, Job, Way, accelerated, module_forms
from benchmarks.workloads import Workload

# For each mode, each library's forms. Training is forward and backward; new-weights also loads the weights each time.
MODES: dict[str, dict[str, Callable[[Job], Iterator[Form]]]] = {
    "inference": FORMS,
    "training": {"rnnkit": cpu_training.rnnkit_forms, "torch": cpu_training.torch_forms},
    "new-weights": {"rnnkit": partial(cpu_training.rnnkit_forms, new_weights=True), "torch": cpu_training.torch_forms},
    "module": {"rnnkit": partial(accelerated, module_forms), "torch": module_forms},
    "module-training": {"rnnkit": partial(accelerated, cpu_training.torch_forms), "torch": cpu_training.torch_forms},
}
FORWARD_ONLY = ("inference", "module")
PEERS = [name for name in FORMS if name != "rnnkit"]
AGREEMENT = 5e-5  # above the peers' approximate activations, and far below any lowered precision
HOPELESS = 1.5  # once a thread count is this many times slower than a larger one, fewer threads are not tried


class Disagreement(SystemExit):
    def __init__(self, message: str, peer: str) -> None:
        super().__init__(message)
        self.peer = peer


def fma_loop() -> Callable[[], float]:
    """Keeps one core at its peak for about a millisecond, and returns the operations done."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "-o", f"{folder}/peak.so"]
        subprocess.run(
            [*os.environ.get("CC", "cc").split(), *flags, Path(__file__).with_name("fma_peak.c")], check=True
        )
        loop = ctypes.CDLL(f"{folder}/peak.so").multiply_add
    loop.argtypes, loop.restype = [ctypes.c_long], ctypes.c_double
    return partial(loop, 200_000)


def inference_mode(mode: str, libraries: Sequence[str]) -> Any:
    """Entered once, so that PyTorch does not pay for it in every call."""
    applies = mode in FORWARD_ONLY and "torch" in libraries
    return importlib.import_module("torch").inference_mode() if applies else contextlib.nullcontext()


def check_agreement(mode: str, job: Job, peer: str, way: Way, ours: NDArray[Any]) -> None:
    lengths = job.batches[0][1]
    real = np.arange(lengths.max())[:, None] < lengths
    if not way.honours_lengths:  # it runs through the padding, so only the longest sequences come out the same
        real &= lengths == lengths.max()
    theirs = way.first_output()
    errors = np.abs(ours - theirs)[real].max(axis=-1) / np.abs(theirs[real]).max()
    # Rounding can put a ReLU on the other side of 0, which changes the gradients of that sequence.
    error = np.median(errors) if mode not in FORWARD_ONLY and job.workload.has_kinks else errors.max()
    if not error <= AGREEMENT:
        raise Disagreement(f"{job.workload}: rnnkit and {peer} ({way.contender.name}) differ by {error:.1e}", peer)


def fastest_way(mode: str, job: Job, peer: str, limit: int, seconds: float, ours: NDArray[Any]) -> tuple[Way, int, int]:
    """The peer's best way, with the index of its form and its thread count."""
    forms = list(MODES[mode][peer](job))
    counts = sorted({limit, *(2**power for power in range(limit.bit_length()))}, reverse=True)
    best: tuple[float, tuple[Way, int, int]] | None = None
    for index, form in enumerate(forms):
        quickest = float("inf")
        for threads in counts:
            way = form(threads)
            way.contender.prepare()
            check_agreement(mode, job, peer, way, ours)
            if job.workload.ragged:
                way.contender.run()  # so that it has met every shape
            time = statistics.median(timing.samples(way.contender, seconds / len(forms) / len(counts)))
            if best is None or time < best[0]:
                best = time, (way, index, threads)
            quickest = min(quickest, time)
            if time > HOPELESS * quickest:
                break
    assert best is not None
    return best[1]


def peak_memory(mode: str, workload: Workload, library: str, form: int, threads: int) -> float:
    """MiB by which loading the layer and running it raise the resident memory of a fresh process, at their peak."""

    def status(field: str) -> float:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    def run(job: Job) -> None:
        contender = list(MODES[mode][library](job))[form](threads).contender
        contender.prepare()
        contender.run()

    job = Job(workload)
    with inference_mode(mode, [library]):
        run(Job(dataclasses.replace(workload, input_size=2, hidden_size=2)))  # so that the library's code is loaded
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # restarts the high-water mark
        before = status("VmRSS")
        run(job)
    return status("VmHWM") - before


def own_way(mode: str, job: Job, limit: int) -> Way:
    """rnnkit's, which has only one form."""
    return next(MODES[mode]["rnnkit"](job))(limit)


def best_ways(mode: str, job: Job, peers: Sequence[str], limit: int, seconds: float) -> dict[str, tuple[Way, int, int]]:
    """For rnnkit and then each peer: its way, the index of its form and its thread count."""
    ours = own_way(mode, job, limit)
    ours.contender.prepare()
    output = ours.first_output()
    theirs = {peer: fastest_way(mode, job, peer, limit, seconds / len(peers), output) for peer in peers}
    return {"rnnkit": (ours, 0, limit)} | theirs


def run_row(workload: Workload, peers: list[str], fma: Callable[[], float], arguments: Any) -> float:
    """Print one row, and return the best peer's time over rnnkit's (NaN without peers)."""
    job, mode, limit, seconds = Job(workload), arguments.mode, arguments.threads, arguments.seconds
    chosen = best_ways(mode, job, peers, limit, 0.25 * seconds)
    contenders = [way.contender for way, _, _ in chosen.values()]
    *times, fma_time = timing.race([*contenders, timing.Contender("peak", fma)], 0.75 * seconds, arguments.rounds)
    speedup = min(times[1:], default=float("nan")) / times[0]
    products = 1 if mode in FORWARD_ONLY else 3  # backward has two for each of forward's
    rate, core_peak = products * job.flops / times[0], fma() / fma_time
    cells = [
        f"{1e3 * time / len(job.batches):9.4f} {contender.name:<11}"
        for time, contender in zip(times, contenders, strict=True)
    ]
    ratio = f"{speedup:7.2f}x" if peers else " " * 8
    share = f"{rate / 1e9:8.0f} {rate / core_peak / limit:5.0%} of {limit} x {core_peak / 1e9:.0f}"
    print(f"{workload.name:<13}{workload!s:<31}{''.join(cells)}{ratio}{share}", flush=True)
    if arguments.memory:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            peaks = [pool.apply(peak_memory, (mode, workload, name, *choice[1:])) for name, choice in chosen.items()]
        print(f"{'':<13}{'peak memory':<31}{''.join(f'{peak:9.1f} MiB        ' for peak in peaks)}", flush=True)
    return speedup


def parse_arguments() -> argparse.Namespace:
    rows = [workload.name for workload in workloads.CPU]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cpu", description=__doc__)
    parser.add_argument("--mode", choices=MODES, default="inference", help="what to time (default: %(default)s)")
    parser.add_argument("--threads", type=int, default=rk.get_num_threads(), help="the limit (default: %(default)s)")
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows, metavar="ROW", help=", ".join(rows))
    parser.add_argument("--peers", nargs="+", choices=[*PEERS, "none"], default=PEERS)
    parser.add_argument("--seconds", type=float, default=1.5, help="of timing for each row (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each library (default: %(default)s)")
    parser.add_argument("--memory", action="store_true", help="also measure peak memory, in a process for each figure")
    arguments = parser.parse_args()
    if arguments.threads < 1 or arguments.rounds < 1:
        parser.error("--threads and --rounds: expected at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    wanted = [peer for peer in PEERS if peer in arguments.peers and peer in MODES[arguments.mode]]
    peers = [peer for peer in wanted if importlib.util.find_spec(peer)]
    libraries = ["rnnkit", *peers]
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    versions = [f"{name} {importlib.import_module(name).__version__.partition('-')[0]}" for name in libraries]
    print(", ".join([*processor, f"at most {arguments.threads} threads", *versions]))
    for peer in wanted:
        if peer not in peers:
            print(f"{peer} is not installed, and is left out")
    columns = "".join(f"{name + ', ms':<21}" for name in libraries)
    print(f"{'row':<13}{'layer, batch x steps':<34}{columns[:-3]}speed-up GFLOP/s, share of the FMA peak")
    fma = fma_loop()
    with inference_mode(arguments.mode, libraries):
        speedups = {
            workload.name: run_row(workload, peers, fma, arguments)
            for workload in workloads.CPU
            if workload.name in arguments.rows and (arguments.mode in FORWARD_ONLY or not workload.streaming)
        }
    if peers and speedups:
        worst = min(speedups, key=speedups.__getitem__)
        mean = statistics.geometric_mean(speedups.values())
        print(f"Geometric mean {mean:.2f}x the best peer; the lowest row is {worst}, at {speedups[worst]:.2f}x.")
        if losses := [name for name, speedup in speedups.items() if speedup < 1]:
            print(f"rnnkit loses on {', '.join(losses)}.")


if __name__ == "__main__":
    main()
