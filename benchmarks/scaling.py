"""How time and peak memory grow on the CPU when each workload's length, or its batch, is ten times as large."""

import argparse
import dataclasses
import multiprocessing

import rnnkit as rk
from benchmarks import cpu, timing, workloads
from benchmarks.cpu_peers import Job
from benchmarks.workloads import Workload

FACTOR = 10


def measure(mode: str, workload: Workload) -> tuple[float, float]:
    """Seconds and MiB."""
    threads = rk.get_num_threads()
    memory = cpu.peak_memory(mode, workload, "rnnkit", 0, threads)
    contender = cpu.own_way(mode, Job(workload), threads).contender
    contender.run()
    return timing.race([contender], 0.3, 1)[0], memory


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--mode", choices=cpu.MODES, default="inference")
    mode = parser.parse_args().mode
    print(f"{'row':<13}{'length: time, memory':>22}{'batch: time, memory':>22}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for workload in (each for each in workloads.CPU if not each.streaming):
            longer = dataclasses.replace(workload, steps=workload.steps * FACTOR) if workload.steps else None
            wider = dataclasses.replace(workload, batch=workload.batch * FACTOR)
            base, *larger = (each and pool.apply(measure, (mode, each)) for each in (workload, longer, wider))
            cells = [f"{each[0] / base[0]:14.1f}x {each[1] / base[1]:5.1f}x" if each else " " * 22 for each in larger]
            print(f"{workload.name:<13}{''.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
