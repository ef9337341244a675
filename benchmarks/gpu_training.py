"""Forward and backward on the GPU beside torch.nn and cuDNN, in float32: python -m benchmarks.gpu_training

Times are medians in ms, to the gradients of x and all parameters. That of x is first compared with torch.nn's in
float64. The peers are as in benchmarks.gpu. Peaks are MiB beyond inputs and weights.
"""

import argparse

import torch

from benchmarks import gpu, gpu_race, timing
from benchmarks.gpu_peers import Runner
from benchmarks.gpu_race import ALGORITHMS, FLOORS, Inaccurate, Race, error_of
from benchmarks.gpu_training_peers import Inputs, rnnkit_runner, step_loop_runner
from benchmarks.workloads import GPU, Workload

WITH_RESETS, RESET_RATE = Workload("resets", "LSTM", 256, 256, batch=256, steps=128), 0.02


def peak_mebibytes(runner: Runner) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    runner.run()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def report_resets(options: argparse.Namespace) -> None:
    inputs, net = Inputs(WITH_RESETS), WITH_RESETS.layer(device="cuda", backend=options.backend)
    resets = torch.rand(inputs.padded.shape[:2], device="cuda") < RESET_RATE
    loop, exact = (step_loop_runner(net, inputs, resets, dtype) for dtype in (torch.float32, torch.float64))
    runners, want = (loop, rnnkit_runner(net, inputs, resets)), exact.outputs(exact.run())
    plain_error, error = (error_of(each.outputs(each.run()), want) for each in runners)
    if not error <= max(FLOORS["float32"], 3 * plain_error):
        raise Inaccurate(f"resets: rnnkit has error {error:.1e}, and the step loop {plain_error:.1e}")
    contenders = [timing.Contender("", each.run, wait=torch.cuda.synchronize) for each in runners]
    theirs, ours = timing.race(contenders, options.seconds, options.rounds)
    print(f"resets, {WITH_RESETS}: step loop {1e3 * theirs:.3f}, rnnkit {1e3 * ours:.3f} ({theirs / ours:.1f}x)")


def main() -> None:
    names = [workload.name for workload in GPU if not workload.streaming]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="auto", choices=["auto", "fused", "blas", "cudnn"])
    parser.add_argument("--rows", nargs="+", default=names, choices=names)
    gpu_race.add_timing_arguments(parser, seconds=0.6, rounds=3)
    options = parser.parse_args()
    gpu_race.begin()
    torch.manual_seed(0)
    rows = []
    for workload in (each for each in GPU if each.name in options.rows):
        race = Race(workload, True, [options.backend])
        race.enter_all([name for name in ALGORITHMS if name != "PERSIST_DYNAMIC"])
        rows.append(gpu.report(race, options))
        own, theirs = (peak_mebibytes(race.runners[name]) for name in (options.backend, "torch"))
        print(f"{'':9}peak {own:.0f}, torch {theirs:.0f}")
    gpu.summarise(rows)
    if options.backend != "cudnn":
        report_resets(options)


if __name__ == "__main__":
    main()
