"""rnnkit on the GPU beside torch.nn and every cuDNN algorithm: python -m benchmarks.gpu

Times are medians in ms. Each result is first compared with torch.nn in float64. "direct" is the fastest algorithm
of cuDNN that is accurate enough, called directly; "replay" is the fastest accurate peer as a CUDA graph;
"any" is the fastest peer of all, whatever its accuracy.
"""

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import torch

import rnnkit as rk
from benchmarks import gpu_peers, timing
from benchmarks.gpu_peers import Inputs, Runner
from benchmarks.workloads import GPU, Workload
from rnnkit.cuda.cudnn.descriptors import Algorithm
from rnnkit.cuda.report import library_lines

FLOORS = {"float32": 2e-6, "float16": 2 * 2**-10}  # or three times the error of cuDNN's plain algorithm, if more
HOPELESS = 4  # a peer that takes this many times as long as cuDNN's plain algorithm is timed only once
GRAPH = " graph"


def once(runner: Runner) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    runner.run()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def measure(workload: Workload, dtype: str, options: argparse.Namespace) -> tuple[dict[str, float], dict[str, float]]:
    """Each contender's seconds and error. Algorithms that cuDNN refuses are left out."""
    inputs = Inputs(workload, dtype)
    nets = {backend: workload.layer(dtype=dtype, device="cuda", backend=backend) for backend in options.backends}
    net = nets[options.backends[0]]
    exact = gpu_peers.torch_runner(net, inputs, torch.float64)
    want = exact.outputs(exact.run())
    direct = gpu_peers.cudnn_runners(net, inputs)
    makers: dict[str, Callable[[], Runner]] = {name: partial(direct, Algorithm[name]) for name in options.algorithms}
    makers["torch"] = partial(gpu_peers.torch_runner, net, inputs, inputs.dtype)
    makers |= {backend: partial(gpu_peers.rnnkit_runner, each, inputs) for backend, each in nets.items()}

    runners, times, errors = dict[str, Runner](), dict[str, float](), dict[str, float]()

    def enter(name: str, runner: Runner) -> None:
        errors[name] = float((runner.outputs(runner.run()) - want).abs().max() / want.abs().max())
        times[name] = once(runner)
        if name not in options.algorithms or times[name] < HOPELESS * times["STANDARD"]:
            runners[name] = runner

    for name, make in makers.items():
        try:
            enter(name, make())
        except rk.cuda.CudaError:
            if name == "STANDARD" or name not in options.algorithms:
                raise
        if name in runners:
            enter(name + GRAPH, gpu_peers.replayed(runners[name]))
    contenders = [timing.Contender(name, runner.run, wait=torch.cuda.synchronize) for name, runner in runners.items()]
    return times | dict(zip(runners, timing.race(contenders, options.seconds, options.rounds), strict=True)), errors


def report(workload: Workload, dtype: str, options: argparse.Namespace) -> dict[str, float]:
    """Print one row, and return each backend's speed-ups over the peers."""
    times, errors = measure(workload, dtype, options)
    tolerance = max(FLOORS[dtype], 3 * errors["STANDARD"])
    accurate = {name: seconds for name, seconds in times.items() if errors[name] <= tolerance}
    for name in (name for backend in options.backends for name in (backend, backend + GRAPH) if name not in accurate):
        sys.exit(f"{workload.name}, {dtype}: {name} has error {errors[name]:.1e}, above {tolerance:.1e}")

    def fastest(names: list[str]) -> str:
        return min(names, key=lambda name: accurate.get(name, math.inf))

    direct, replay = fastest(options.algorithms), fastest([name + GRAPH for name in (*options.algorithms, "torch")])
    row = f"{workload.name:9}{dtype:8} torch {1e3 * times['torch']:6.3f}  direct {1e3 * times[direct]:6.3f}"
    row += f" {direct.removeprefix('PERSIST_'):14} replay {1e3 * times[replay]:6.3f}"
    any_cudnn = min(times[name] for name in times if name.removesuffix(GRAPH) not in options.backends)
    row += f" any {1e3 * any_cudnn:6.3f}"
    ratios = {}
    for backend in options.backends:
        ratios |= {
            f"{backend} over torch": times["torch"] / times[backend],
            f"{backend} over direct": times[direct] / times[backend],
            f"{backend} over any": any_cudnn / times[backend],
            f"{backend}'s graph over replay": times[replay] / times[backend + GRAPH],
            f"{backend}'s graph over any": any_cudnn / times[backend + GRAPH],
        }
        row += f" | {backend} {1e3 * times[backend]:6.3f} ({times[direct] / times[backend]:.2f}x direct)"
        row += f" graph {1e3 * times[backend + GRAPH]:6.3f} error {errors[backend]:.0e}"
    print(row)
    if options.verbose:
        print("    " + ", ".join(f"{name} {1e3 * times[name]:.3f} ({errors[name]:.0e})" for name in times))
    return ratios


def main() -> None:
    names, algorithms = [workload.name for workload in GPU], [algorithm.name for algorithm in Algorithm]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["auto"], help="rnnkit's backends to time")
    parser.add_argument("--rows", nargs="+", default=names, choices=names)
    parser.add_argument("--dtypes", nargs="+", default=list(FLOORS), choices=FLOORS)
    parser.add_argument("--skip", nargs="+", default=[], choices=algorithms[1:], help="algorithms to leave out")
    parser.add_argument("--seconds", type=float, default=0.6, help="of timing for each row")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender takes in that time")
    parser.add_argument("--verbose", action="store_true", help="print every contender's time and error")
    options = parser.parse_args()
    options.algorithms = [name for name in algorithms if name not in options.skip]
    print(*library_lines(), f"PyTorch: {torch.__version__}", sep="\n")
    if not (rk.cuda.is_available() and torch.cuda.is_available()):
        sys.exit("this benchmark needs a GPU, and a PyTorch built for CUDA")
    torch.backends.cudnn.allow_tf32 = False
    with torch.inference_mode():
        for dtype in options.dtypes:
            rows = [report(workload, dtype, options) for workload in GPU if workload.name in options.rows]
            for name in rows[0]:
                ratios = [row[name] for row in rows]
                print(f"{dtype}, {name}: {statistics.geometric_mean(ratios):.2f}x, worst row {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
