"""The CPU's "auto" beside each forced backend and schedule, on the sweep's random layers and batches."""

import argparse
import itertools

import rnnkit as rk
from benchmarks import cpu, sweep, timing
from benchmarks.cpu_peers import Job
from benchmarks.random_cases import ALL, Case

# "auto" is never compared with "fused" or "batch", which are what it runs.
CHOICES = {"auto": {}, "blas": {"backend": "blas"}, "sequence": {"schedule": "sequence"}}
TOLERANCE = 1.1


def times(case: Case, threads: int, seconds: float) -> dict[str, float]:
    contenders = []
    for options in CHOICES.values():
        job = Job(case.workload.with_options(**options))
        contenders.append(cpu.own_way(sweep.MODES[case.interface], job, threads).contender)
        contenders[-1].prepare()
        contenders[-1].run()
    return dict(zip(CHOICES, timing.race(contenders, seconds, 3), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.forced", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=120, help="of configurations (default: %(default)s)")
    parser.add_argument("--threads", type=int, default=rk.get_num_threads(), help="the limit (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=0.2, help="of timing for each (default: %(default)s)")
    arguments = parser.parse_args()
    cases = (case for case in sweep.cases(arguments.seed, ALL) if "module" not in case.interface)
    ratios = []
    for case in itertools.islice(cases, arguments.count):
        forced = times(case, arguments.threads, arguments.seconds)
        auto, best = forced.pop("auto"), min(forced, key=forced.__getitem__)
        ratios.append(auto / forced[best])
        print(f"{ratios[-1]:5.2f} of {best:<9}{1e3 * auto:9.4f} ms {case.interface:<5}{case.workload}", flush=True)
    behind = f"{sum(ratio > TOLERANCE for ratio in ratios)} of {len(ratios)} are above {TOLERANCE}"
    print(f"auto takes at most {max(ratios):.2f} times as long as the best forced choice; {behind}.")


if __name__ == "__main__":
    main()
