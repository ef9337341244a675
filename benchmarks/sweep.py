"""Random layers and batches that nobody tuned for, each beside the best peer that has the variant, on the CPU.

Sizes are drawn evenly on a logarithmic scale, and drawn again if the call would take too long to time.
"""

import argparse
import importlib.util
import itertools
import os
import statistics
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import rnnkit as rk
from benchmarks import cpu, timing
from benchmarks.cpu_peers import Job
from benchmarks.workloads import Workload

MOST_FLOPS, MOST_ELEMENTS = 4e9, 1e7  # of a call; and of its padded input and output
MOST_TRAINING_STEPS = 2000  # of all layers and directions: PyTorch takes up to 0.2 ms for each
ALL, TORCH, ONNX = ("torch", "onnxruntime", "openvino"), ("torch",), ("onnxruntime",)
VARIANTS: list[tuple[str, dict[str, Any], tuple[str, ...]]] = [  # each with the peers that have it
    *[("LSTM", {}, ALL)] * 4,
    *[("GRU", {}, ALL)] * 3,
    ("RNN", {}, ALL),
    ("RNN", {"activation": "relu"}, TORCH + ONNX),
    ("LSTM", {"bias": False}, ALL),
    ("LSTM", {"proj_size": None}, TORCH),
    ("LSTM", {"peepholes": True}, ONNX),
    ("LSTM", {"coupled_gates": True}, ONNX),
    ("LSTM", {"clip": 3.0, "gate_activation": "hard_sigmoid"}, ONNX),
    ("GRU", {"reset_after": False}, (*ONNX, "openvino")),
]
INTERFACES = {  # with their modes of benchmarks.cpu
    "call": "inference",
    "step": "inference",
    "vjp": "training",
    "module": "module",
    "module training": "module-training",
}
# ONNX Runtime has no such switch, and so takes no part.
AVX2 = {
    "RNNKIT_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


class Case(NamedTuple):
    interface: str
    workload: Workload
    peers: list[str]


def draw(random: np.random.Generator, interface: str, installed: list[str]) -> Case:
    def size(least: int, most: int) -> int:
        return round(least * (most / least) ** random.random())

    cell, options, peers = VARIANTS[random.integers(len(VARIANTS))]
    hidden, batch, steps = size(4, 2048), size(1, 4096), size(2, 10_000)
    if interface == "step" or (interface == "module" and random.random() < 0.1):
        steps = 1
    if "proj_size" in options:
        options = {"proj_size": size(1, hidden - 1)}
    if random.random() < 0.15:
        options, peers = options | {"dtype": "float64"}, tuple(peer for peer in peers if peer == "torch")
    form = "dense" if steps == 1 or batch == 1 else random.choice(["dense", "dense", "skewed", "sentences"])
    workload = Workload(
        interface,
        cell,
        size(1, 2048),
        hidden,
        batch,
        steps if form == "dense" else None,
        int(random.choice([1, 1, 2, 3])),
        steps > 1 and random.random() < 0.35,
        options,
        steps if form == "skewed" else None,
    )
    return Case(interface, workload, [p for p in peers if p in installed and p in cpu.MODES[INTERFACES[interface]]])


def can_be_timed(case: Case) -> bool:
    workload, lengths = case.workload, case.workload.lengths()
    padded = int(lengths.max()) * workload.batch
    elements = padded * (workload.input_size + workload.directions * workload.hidden_size)
    steps = lengths.max() * workload.num_layers * workload.directions
    if INTERFACES[case.interface] not in cpu.FORWARD_ONLY and steps > MOST_TRAINING_STEPS:
        return False
    return bool(case.peers and workload.flops() * padded / lengths.sum() < MOST_FLOPS and elements < MOST_ELEMENTS)


def cases(seed: int, installed: list[str]) -> Iterator[Case]:
    random = np.random.default_rng(seed)
    for interface in itertools.cycle(INTERFACES):
        yield next(filter(can_be_timed, (draw(random, interface, installed) for _ in itertools.count())))


def speedup(index: int, case: Case, threads: int, seconds: float) -> float:
    job, mode = Job(case.workload), INTERFACES[case.interface]
    with cpu.inference_mode(mode, case.peers):
        try:
            ways = cpu.best_ways(mode, job, case.peers, threads, seconds / 4)
        except cpu.Disagreement as disagreement:
            agreeing = case.peers[: case.peers.index(disagreement.peer)]
            if not agreeing:
                raise
            print(f"{disagreement}; it is left out, as {' and '.join(agreeing)} agreed with rnnkit")
            return speedup(index, case._replace(peers=agreeing), threads, seconds)
        ours, *theirs = timing.race([way.contender for way, _, _ in ways.values()], seconds * 3 / 4, 2)
    best, peer = min(zip(theirs, case.peers, strict=True))
    times = f"{1e3 * ours / len(job.batches):9.4f} {1e3 * best / len(job.batches):9.4f} {peer:<12}"
    print(f"{index:4} {best / ours:7.2f}x {times} {case.interface:<16}{case.workload}", flush=True)
    return best / ours


def chart(results: dict[str, list[float]], title: str, path: str) -> None:
    from matplotlib import pyplot, ticker

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rnnkit"})
    figure, axes = pyplot.subplots(figsize=(8, 0.9 + 0.5 * len(results)), layout="constrained")
    for row, speedups in enumerate(results.values()):
        axes.plot(speedups, row + np.random.default_rng(0).uniform(-0.25, 0.25, len(speedups)), ".", alpha=0.6)
        axes.vlines(statistics.geometric_mean(speedups), row - 0.4, row + 0.4, "black")
    axes.axvline(1, color="grey", linestyle="--")
    axes.set(xscale="log", xlabel="speed-up over the best peer; bars are geometric means", title=title)
    axes.set_yticks(range(len(results)), list(results))
    axes.xaxis.set(major_locator=ticker.LogLocator(subs=(1, 2, 5)), major_formatter=ticker.FormatStrFormatter("%gx"))
    axes.invert_yaxis()
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=200, help="of configurations (default: %(default)s)")
    parser.add_argument("--only", type=int, nargs="+", metavar="INDEX", help="run only these of them")
    parser.add_argument("--threads", type=int, default=rk.get_num_threads(), help="the limit (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=0.2, help="of timing for each (default: %(default)s)")
    parser.add_argument("--avx2", action="store_true", help="hold rnnkit and the peers to AVX2")
    parser.add_argument("--chart", metavar="FILE", help="draw the speed-ups there")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "LSTM with projections")
    os.environ.update(AVX2 if arguments.avx2 else {})
    installed = [p for p in ALL if importlib.util.find_spec(p) and not (arguments.avx2 and p in ONNX)]
    print(f"{'':4} {'speed-up':>8} {'ms':>9} {'peer, ms':>9}")
    results: dict[str, list[float]] = {interface: [] for interface in INTERFACES}
    for index, case in zip(range(arguments.count), cases(arguments.seed, installed), strict=False):
        if arguments.only is None or index in arguments.only:
            results[case.interface].append(speedup(index, case, arguments.threads, arguments.seconds))
    results = {interface: speedups for interface, speedups in results.items() if speedups}
    for name, speedups in (results | {"all": [each for own in results.values() for each in own]}).items():
        slower = f"{sum(each < 1 for each in speedups)} of {len(speedups)} are slower"
        print(
            f"{name}: geometric mean {statistics.geometric_mean(speedups):.2f}x, lowest {min(speedups):.2f}x; {slower}"
        )
    if arguments.chart:
        chart(results, f"{arguments.count} random layers and batches, {arguments.threads} CPU threads", arguments.chart)


if __name__ == "__main__":
    main()
