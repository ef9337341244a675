"""Forward and backward on the GPU beside torch.nn and cuDNN, in float32: python -m benchmarks.gpu_training

Times are medians in ms, to the gradients of x and all parameters. That of x is first compared with torch.nn's in
float64. "direct" is the fastest algorithm of cuDNN that is accurate enough, called directly; "any" is the fastest
peer of all, whatever its accuracy, and with or without CUDA graph replay. Peaks are MiB beyond inputs and weights.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.utils.rnn import pack_padded_sequence

import rnnkit as rk
from benchmarks import gpu_peers, timing, twins
from benchmarks.gpu import FLOORS, GRAPH, HOPELESS, once
from benchmarks.gpu_peers import Inputs, Runner
from benchmarks.workloads import GPU, Workload
from rnnkit.cuda.cudnn.descriptors import Algorithm
from rnnkit.cuda.cudnn.handle import TrainingEntry
from rnnkit.cuda.report import library_lines

ALGORITHMS = [algorithm.name for algorithm in Algorithm if algorithm is not Algorithm.PERSIST_DYNAMIC]
WITH_RESETS, RESET_RATE = Workload("resets", "LSTM", 256, 256, batch=256, steps=128), 0.02


class TrainingInputs(Inputs):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload, "float32")
        self.dy = torch.randn(*self.padded.shape[:2], workload.directions * workload.hidden_size, device="cuda")
        packed_dy = pack_padded_sequence(self.dy, torch.from_numpy(self.lengths), enforce_sorted=False)
        self.rows, self.dy_rows = (self.packed.data, packed_dy.data) if workload.ragged else (self.padded, self.dy)


def rnnkit_runner(net: rk.Layer, inputs: TrainingInputs, resets: Any = None) -> Runner:
    x, dy, ragged = inputs.padded, inputs.dy, inputs.workload.ragged
    if ragged:
        x, dy = rk.unpad(x, inputs.lengths), rk.unpad(dy, inputs.lengths)

    def run() -> Any:
        results, backward = net.vjp(x, resets=resets)
        return backward(dy, wrt=("x", "params")), results

    return Runner(run, lambda found: rk.pad(found[0].x) if ragged else found[0].x)


def torch_runner(net: rk.Layer, inputs: TrainingInputs, dtype: Any) -> Runner:
    module, dy = twins.torch_module(net).to("cuda", dtype).train(), inputs.dy_rows.to(dtype)
    rows, ragged = inputs.rows.to(dtype, copy=True).requires_grad_(), inputs.workload.ragged
    x, leaves = inputs.packed._replace(data=rows) if ragged else rows, [rows, *module.parameters()]

    def run() -> Any:
        y = module(x)[0]
        return torch.autograd.grad(y.data if ragged else y, leaves, dy)

    return Runner(run, lambda found: inputs.unpacked(found[0]))


def cudnn_runners(net: rk.Layer, inputs: TrainingInputs) -> Callable[[Algorithm], Runner]:
    """cuDNN's three calls, with descriptors and all memory made beforehand."""
    handle, rnn, shape, space = gpu_peers.cudnn_setup(net, inputs)
    x, dy = inputs.rows, inputs.dy_rows
    y, dx = torch.empty_like(dy), torch.empty_like(x)
    h, c, dh, dc = x.new_empty((4, rnn.layers * rnn.directions, shape.size, rnn.hidden_size))

    def runner(algorithm: Algorithm) -> Runner:
        entry = TrainingEntry(handle, rnn, algorithm, shape)
        sizes = (entry.workspace_size, entry.reserve_size, handle.weight_space_size(entry.descriptors.rnn))
        rooms = [x.new_empty(size, dtype=torch.uint8) for size in sizes]

        def run() -> None:
            workspace, reserve, dweights = (room.data_ptr() for room in rooms)
            shared = (torch._C._cuda_getCurrentRawStream(0), space.pointer, workspace, reserve)
            entry.forward(*shared, x.data_ptr(), y.data_ptr(), 0, h.data_ptr(), 0, c.data_ptr())
            gradients = (dy.data_ptr(), dx.data_ptr(), 0, dh.data_ptr(), 0, dc.data_ptr())
            entry.backward(*shared, (x.data_ptr(), y.data_ptr(), 0, 0), gradients, dweights)

        return Runner(run, lambda _: inputs.unpacked(dx))

    return runner


def step_loop_runner(net: rk.Layer, inputs: TrainingInputs, resets: Any, dtype: Any) -> Runner:
    """torch.nn has no resets, so its users loop over a cell."""
    cell = torch.nn.LSTMCell(inputs.workload.input_size, inputs.workload.hidden_size, device="cuda", dtype=dtype)
    cell.load_state_dict({key.removesuffix("_l0"): torch.from_numpy(array) for key, array in net.state_dict().items()})
    x, dy, keeps = (
        inputs.padded.to(dtype, copy=True).requires_grad_(),
        inputs.dy.to(dtype),
        (~resets)[..., None].to(dtype),
    )

    def run() -> Any:
        h = c = torch.zeros_like(dy[0])
        outputs = []
        for step, keep in zip(x, keeps, strict=True):
            h, c = cell(step, (h * keep, c * keep))
            outputs.append(h)
        return torch.autograd.grad(torch.stack(outputs), [x, *cell.parameters()], dy)

    return Runner(run, lambda found: found[0])


def error_of(runner: Runner, want: Any) -> float:
    return float((runner.outputs(runner.run()) - want).abs().max() / want.abs().max())


def peak_mebibytes(runner: Runner) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    runner.run()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def race(runners: dict[str, Runner], options: argparse.Namespace) -> dict[str, float]:
    contenders = [timing.Contender(name, runner.run, wait=torch.cuda.synchronize) for name, runner in runners.items()]
    return dict(zip(runners, timing.race(contenders, options.seconds, options.rounds), strict=True))


def require_accuracy(workload: Workload, error: float, plain_error: float) -> float:
    tolerance = max(FLOORS["float32"], 3 * plain_error)
    if not error <= tolerance:
        sys.exit(f"{workload.name}: rnnkit has error {error:.1e}, above {tolerance:.1e}")
    return tolerance


def report(workload: Workload, options: argparse.Namespace) -> dict[str, float]:
    """Print one row, and return rnnkit's speed-ups."""
    inputs, net = TrainingInputs(workload), workload.layer(device="cuda", backend=options.backend)
    exact, direct = torch_runner(net, inputs, torch.float64), cudnn_runners(net, inputs)
    want = exact.outputs(exact.run())
    runners = {"rnnkit": rnnkit_runner(net, inputs), "torch": torch_runner(net, inputs, torch.float32)}
    errors, times = {name: error_of(runner, want) for name, runner in runners.items()}, dict[str, float]()
    peaks = [peak_mebibytes(runner) for runner in runners.values()]
    runners["rnnkit" + GRAPH] = gpu_peers.replayed(runners["rnnkit"])
    for name in ALGORITHMS:
        try:
            errors[name] = error_of(runner := direct(Algorithm[name]), want)
        except rk.cuda.CudaError:
            if name == "STANDARD":
                raise
            continue
        times[name] = once(runner)
        if times[name] < HOPELESS * times["STANDARD"]:
            runners |= {name: runner, name + GRAPH: gpu_peers.replayed(runner)}
    tolerance = require_accuracy(workload, errors["rnnkit"], errors["STANDARD"])
    times |= race(runners, options)

    fastest = partial(min, key=times.__getitem__)
    best = fastest(name for name in ALGORITHMS if name in errors and errors[name] <= tolerance)
    best_of_all = fastest(name for name in times if not name.startswith("rnnkit"))
    shown = {"torch": "torch", "direct": best, "any": best_of_all, "rnnkit": "rnnkit", "graph": "rnnkit" + GRAPH}
    row = "  ".join(f"{label} {1e3 * times[name]:6.3f}" for label, name in shown.items())
    row += f"  error {errors['rnnkit']:.0e}  peak {peaks[0]:4.0f}, torch {peaks[1]:4.0f}"
    print(f"{workload.name:9}{row}  ({best}; {best_of_all})")
    return {label: times[shown[label]] / times["rnnkit"] for label in ("torch", "direct", "any")}


def report_resets(options: argparse.Namespace) -> None:
    inputs, net = TrainingInputs(WITH_RESETS), WITH_RESETS.layer(device="cuda", backend=options.backend)
    resets = torch.rand(inputs.padded.shape[:2], device="cuda") < RESET_RATE
    loop, exact = (step_loop_runner(net, inputs, resets, dtype) for dtype in (torch.float32, torch.float64))
    own, want = rnnkit_runner(net, inputs, resets), exact.outputs(exact.run())
    require_accuracy(WITH_RESETS, error_of(own, want), error_of(loop, want))
    theirs, ours = race({"loop": loop, "rnnkit": own}, options).values()
    print(f"resets, {WITH_RESETS}: step loop {1e3 * theirs:.3f}, rnnkit {1e3 * ours:.3f} ({theirs / ours:.1f}x)")


def main() -> None:
    names = [workload.name for workload in GPU if not workload.streaming]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="auto", choices=["auto", "fused", "blas", "cudnn"])
    parser.add_argument("--rows", nargs="+", default=names, choices=names)
    parser.add_argument("--seconds", type=float, default=0.6, help="of timing for each row")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender takes in that time")
    options = parser.parse_args()
    print(*library_lines(), f"PyTorch: {torch.__version__}", sep="\n")
    if not (rk.cuda.is_available() and torch.cuda.is_available()):
        sys.exit("this benchmark needs a GPU, and a PyTorch built for CUDA")
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    rows = [report(workload, options) for workload in GPU if workload.name in options.rows]
    for name in rows[0]:
        ratios = [row[name] for row in rows]
        print(f"rnnkit over {name}: {statistics.geometric_mean(ratios):.2f}x, worst row {min(ratios):.2f}x")
    if options.backend != "cudnn":
        report_resets(options)


if __name__ == "__main__":
    main()
