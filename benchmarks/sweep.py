"""Random layers and batches that nobody tuned for, each beside the best peer that has the variant, on the CPU."""

import argparse
import importlib.util
import math
import os
import warnings
from collections.abc import Iterator, Sequence

import rnnkit as rk
from benchmarks import cpu, random_cases, sweep_results, timing
from benchmarks.cpu_peers import Job
from benchmarks.random_cases import ALL, INTERFACES, ONNX, Case, Limits

# PyTorch takes up to 0.2 ms for a training step.
LIMITS = Limits(flops=4e9, elements=1e7, weights=math.inf, steps=math.inf, training_steps=2000)
MODES = dict(zip(INTERFACES, ("inference", "inference", "training", "module", "module-training"), strict=True))
# ONNX Runtime has no such switch, and so takes no part.
AVX2 = {
    "RNNKIT_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def cases(seed: int, installed: Sequence[str]) -> Iterator[Case]:
    def at_hand(case: Case) -> Case:
        usable = cpu.MODES[MODES[case.interface]].keys() & installed
        return case._replace(peers=tuple(peer for peer in case.peers if peer in usable))

    drawn = random_cases.cases(seed, {"float64": 0.15}, lambda case: bool(at_hand(case).peers) and LIMITS.allow(case))
    return map(at_hand, drawn)


def speedup(index: int, case: Case, threads: int, seconds: float) -> float:
    job, mode = Job(case.workload), MODES[case.interface]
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


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    sweep_results.add_arguments(parser, count=200)
    parser.add_argument("--threads", type=int, default=rk.get_num_threads(), help="the limit (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=0.2, help="of timing for each (default: %(default)s)")
    parser.add_argument("--avx2", action="store_true", help="hold rnnkit and the peers to AVX2")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "LSTM with projections")
    os.environ.update(AVX2 if arguments.avx2 else {})
    installed = [p for p in ALL if importlib.util.find_spec(p) and not (arguments.avx2 and p in ONNX)]
    print(f"{'':4} {'speed-up':>8} {'ms':>9} {'peer, ms':>9}")
    results: sweep_results.Speedups = {}
    for index, case in zip(range(arguments.count), cases(arguments.seed, installed), strict=False):
        if arguments.only is None or index in arguments.only:
            results.setdefault(case.interface, []).append(speedup(index, case, arguments.threads, arguments.seconds))
    sweep_results.summarise(results)
    title = f"{arguments.count} random layers and batches on {arguments.threads} CPU threads"
    sweep_results.save(results, title, arguments.save)


if __name__ == "__main__":
    main()
