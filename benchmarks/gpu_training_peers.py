"""The ways to run a workload forward and backward on the GPU, to the gradients of x and all parameters.

A runner's output is the gradient of x.
"""

from collections.abc import Callable
from typing import Any

import torch

import rnnkit as rk
from benchmarks import gpu_peers
from benchmarks.gpu_peers import Runner
from benchmarks.workloads import Workload
from rnnkit.cuda.cudnn.descriptors import Algorithm
from rnnkit.cuda.cudnn.handle import TrainingEntry


class Inputs(gpu_peers.Inputs):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        shape, generator = (*self.padded.shape[:2], workload.directions * workload.width), torch.Generator("cuda")
        self.dy = torch.randn(shape, generator=generator.manual_seed(0), dtype=self.dtype, device="cuda")
        self.dy_rows = self.pack(self.dy).data if workload.ragged else self.dy


def rnnkit_runner(net: rk.Layer, inputs: Inputs, resets: Any = None) -> Runner:
    x, dy, ragged = inputs.padded, inputs.dy, inputs.workload.ragged
    if ragged:
        x, dy = rk.unpad(x, inputs.lengths), rk.unpad(dy, inputs.lengths)

    def run() -> Any:
        results, backward = net.vjp(x, resets=resets)
        return backward(dy, wrt=("x", "params")), results

    return Runner(run, lambda found: rk.pad(found[0].x) if ragged else found[0].x)


def torch_runner(net: rk.Layer, inputs: Inputs, dtype: Any, accelerated: bool = False) -> Runner:
    module, dy = gpu_peers.torch_module(net, dtype, accelerated).train(), inputs.dy_rows.to(dtype)
    rows, ragged = inputs.rows.to(dtype, copy=True).requires_grad_(), inputs.workload.ragged
    x, leaves = inputs.packed._replace(data=rows) if ragged else rows, [rows, *module.parameters()]

    def run() -> Any:
        y = module(x)[0]
        return torch.autograd.grad(y.data if ragged else y, leaves, dy)

    return Runner(run, lambda found: inputs.unpacked(found[0]))


def cudnn_runners(net: rk.Layer, inputs: Inputs) -> Callable[[Algorithm], Runner]:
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


def step_loop_runner(net: rk.Layer, inputs: Inputs, resets: Any, dtype: Any) -> Runner:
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
