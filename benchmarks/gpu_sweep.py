"""Random layers and batches that nobody tuned for, on the GPU beside the best peer and rnnkit's forced backends.

The peers of the core layers are torch.nn and cuDNN's algorithms, if accurate enough; for a variant that they lack, they
run the plain cell. That of the modules is torch.nn. TF32 is off. "replayed" compares both sides as CUDA graphs.
"""

import argparse
import dataclasses
import itertools
import multiprocessing
import statistics
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import torch

from benchmarks import gpu_race, random_cases, sweep_results
from benchmarks.gpu_race import ALGORITHMS, GRAPH, MODULE, PADDED, Inaccurate, Race
from benchmarks.random_cases import Case, Limits

LIMITS = Limits(flops=3e11, elements=2e7, weights=4e7, steps=10_000, training_steps=3000)
DTYPES = {"float64": 0.1, "float16": 0.2, "bfloat16": 0.15}
FORCED = ("fused", "cudnn", "blas")
TOLERANCE = 1.1  # of "auto" over the best forced backend


class Ratios(NamedTuple):
    speedup: float
    replayed: float | None
    over_forced: float | None


def is_wanted(case: Case) -> bool:
    return LIMITS.allow(case) and ("torch" in case.peers or MODULE not in case.interface)


def race_of(case: Case) -> Race:
    race = Race(case.workload, case.trains, [MODULE])
    if MODULE not in case.interface:
        taken = backend_of(race, "auto")  # forced, that one would only measure the noise
        race.backends = ["auto", *(each for each in FORCED if each != taken and backend_of(race, each))]
    return race


def backend_of(race: Race, asked: str) -> str | None:
    try:
        return race.net.to(backend=asked).plan(race.inputs.padded, lengths=race.inputs.lengths).backend
    except ValueError:
        return None


def compile_kernels(case: Case) -> None:
    """They do not depend on the batch, so a tiny one leaves them on disk."""
    warnings.simplefilter("ignore")
    steps = case.workload.steps
    race = race_of(case._replace(workload=dataclasses.replace(case.workload, batch=2, steps=steps and min(steps, 2))))
    race.exact()
    for backend in race.backends:
        race.own_runner(backend).run()


def measure(index: int, case: Case, options: argparse.Namespace) -> Ratios:
    with torch.inference_mode(not case.trains):
        race, is_module = race_of(case), MODULE in case.interface
        race.enter_all(["STANDARD"] if is_module else [name for name in ALGORITHMS if name != "PERSIST_DYNAMIC"])
        race.run(options.seconds, options.rounds)
    times, (own, *forced) = race.times, race.backends
    names = [name for name in race.peers() if name.startswith("torch")] if is_module else race.accurate(race.peers())
    peer = race.fastest(name for name in names if not name.endswith(GRAPH))
    ratios = Ratios(
        times[peer] / times[own],
        times[race.fastest(names)] / times[own + GRAPH] if own + GRAPH in times else None,
        times[own] / times[race.fastest(forced)] if forced else None,
    )
    row = f"{index:4} {ratios.speedup:7.2f}x {f'{ratios.replayed:.2f}x' if ratios.replayed else '':>8}"
    row += f" {1e3 * times[own]:8.3f} {1e3 * times[peer]:8.3f} {peer.removeprefix('PERSIST_').replace(PADDED, '*'):<15}"
    row += f"{ratios.over_forced:5.2f} {race.fastest(forced):<6}" if forced else " " * 12
    print(f"{row}{case.interface:<16}{case.workload}", flush=True)
    if options.verbose:
        print(gpu_race.all_times(race))
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_sweep", description=__doc__)
    sweep_results.add_arguments(parser, count=100)
    gpu_race.add_timing_arguments(parser, seconds=0.2, rounds=2)
    parser.add_argument("--jobs", type=int, default=8, help="processes that compile first (default: %(default)s)")
    options = parser.parse_args()
    gpu_race.begin()
    drawn = enumerate(itertools.islice(random_cases.cases(options.seed, DTYPES, is_wanted), options.count))
    cases = {index: case for index, case in drawn if options.only is None or index in options.only}
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(compile_kernels, cases.values()))
    print(f"{'':4} speed-up replayed {'ms':>8} peer, ms {'(* is padded)':<14} over forced")
    speedups: sweep_results.Speedups = {}
    rows = []
    for index, case in cases.items():
        try:
            rows.append(measure(index, case, options))
        except Inaccurate as error:
            print(f"{index:4} {error}")
        else:
            speedups.setdefault(case.interface, []).append(rows[-1].speedup)
    sweep_results.summarise(speedups)
    if replayed := [row.replayed for row in rows if row.replayed]:
        print(f"replayed: geometric mean {statistics.geometric_mean(replayed):.2f}x, lowest {min(replayed):.2f}x")
    if over_forced := [row.over_forced for row in rows if row.over_forced]:
        behind = f"{sum(ratio > TOLERANCE for ratio in over_forced)} of {len(over_forced)} are above {TOLERANCE}"
        print(f"auto takes at most {max(over_forced):.2f} times as long as the best other backend; {behind}.")
    title = f"{len(rows)} random layers and batches on an {torch.cuda.get_device_name()}"
    sweep_results.save(speedups, title, options.save)
    if len(rows) < len(cases):
        sys.exit(f"{len(cases) - len(rows)} results were not accurate enough")


if __name__ == "__main__":
    main()
