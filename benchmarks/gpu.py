"""rnnkit on the GPU beside torch.nn and every cuDNN algorithm: python -m benchmarks.gpu

Times are medians in ms. Each result is first compared with torch.nn in float64. "direct" is the fastest algorithm
of cuDNN that is accurate enough, called directly. "called" is the fastest peer of any accuracy, on ragged rows also
padded and without lengths; "any" is the fastest of those and their replays as CUDA graphs.
"""

import argparse
import statistics

import torch

from benchmarks import gpu_race
from benchmarks.gpu_race import ALGORITHMS, FLOORS, GRAPH, Race
from benchmarks.workloads import GPU


def report(race: Race, options: argparse.Namespace) -> dict[str, float]:
    """Time one row and print it. Returns each backend's speed-ups over the peers."""
    race.run(options.seconds, options.rounds)
    times = race.times
    peers = {
        "torch": "torch",
        "direct": race.fastest(race.accurate(ALGORITHMS)),
        "called": race.fastest(name for name in race.peers() if not name.endswith(GRAPH)),
        "any": race.fastest(race.peers()),
    }
    row = f"{race.workload.name:9}" + "  ".join(f"{label} {1e3 * times[name]:6.3f}" for label, name in peers.items())
    ratios = {}
    for backend in race.backends:
        ratios |= {f"{backend} over {label}": times[name] / times[backend] for label, name in peers.items()}
        ratios[f"{backend}'s graph over any"] = times[peers["any"]] / times[backend + GRAPH]
        row += f" | {backend} {1e3 * times[backend]:6.3f} graph {1e3 * times[backend + GRAPH]:6.3f}"
        row += f" error {race.errors[backend]:.0e}"
    print(f"{row}  ({'; '.join(list(peers.values())[1:]).replace('PERSIST_', '')})", flush=True)
    if options.verbose:
        print(gpu_race.all_times(race))
    return ratios


def summarise(rows: list[dict[str, float]]) -> None:
    for name in rows[0]:
        ratios = [row[name] for row in rows]
        print(f"{name}: {statistics.geometric_mean(ratios):.2f}x, worst row {min(ratios):.2f}x")


def main() -> None:
    names = [workload.name for workload in GPU]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["auto"], help="rnnkit's backends to time")
    parser.add_argument("--rows", nargs="+", default=names, choices=names)
    parser.add_argument("--dtypes", nargs="+", default=["float32", "float16"], choices=FLOORS)
    parser.add_argument("--skip", nargs="+", default=[], choices=ALGORITHMS[1:], help="algorithms to leave out")
    gpu_race.add_timing_arguments(parser, seconds=0.6, rounds=3)
    options = parser.parse_args()
    gpu_race.begin()
    with torch.inference_mode():
        for dtype in options.dtypes:
            print(dtype)
            rows = []
            for workload in (each for each in GPU if each.name in options.rows):
                race = Race(workload.with_options(dtype=dtype), False, options.backends)
                race.enter_all([name for name in ALGORITHMS if name not in options.skip])
                rows.append(report(race, options))
            summarise(rows)


if __name__ == "__main__":
    main()
