"""The ways to run a workload forwards on the GPU: rnnkit, torch.nn, cuDNN called directly, and a graph's replay."""

from collections.abc import Callable
from ctypes import c_void_p
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import rnnkit as rk
import rnnkit.torch
from benchmarks import twins
from benchmarks.workloads import Workload
from rnnkit.cuda import libraries
from rnnkit.cuda.cudnn import api
from rnnkit.cuda.cudnn.descriptors import Algorithm, Rnn, Shape
from rnnkit.cuda.cudnn.handle import Entry, Handle
from rnnkit.cuda.cudnn.weights import WeightSpace
from rnnkit.cuda.memory import Memory
from rnnkit.cuda.queue import queue_for


class Runner(NamedTuple):
    run: Callable[[], Any]
    outputs: Callable[[Any], Any]  # from run's result to y [steps, batch, width], zero in the padding


class Inputs:
    """One workload's data on the GPU, in each library's own form, so that nobody is timed converting it."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.dtype, self.lengths = workload, getattr(torch, workload.layer_dtype), workload.lengths()
        self.padded = torch.from_numpy(workload.padded_input()).to("cuda", self.dtype)
        self.state = [torch.from_numpy(part).to("cuda", self.dtype) for part in workload.state() if workload.streaming]
        self.packed = self.pack(self.padded)
        self.rows = self.packed.data if workload.ragged else self.padded

    def pack(self, padded: Any) -> PackedSequence:
        return pack_padded_sequence(padded, torch.from_numpy(self.lengths), enforce_sorted=False)

    def unpacked(self, rows: Any) -> Any:
        return pad_packed_sequence(PackedSequence(rows, *self.packed[1:]))[0] if self.workload.ragged else rows


def as_state(parts: list[Any]) -> Any:
    return None if not parts else parts[0] if len(parts) == 1 else tuple(parts)


def rnnkit_runner(net: rk.Layer, inputs: Inputs) -> Runner:
    if inputs.workload.streaming:
        step, state = inputs.padded[0], as_state(inputs.state)
        return Runner(lambda: net.step(step, state), lambda result: result[0][None])
    if inputs.workload.ragged:
        ragged = rk.unpad(inputs.padded, inputs.lengths)
        return Runner(lambda: net(ragged), lambda result: rk.pad(result[0]))
    return Runner(lambda: net(inputs.padded), lambda result: result[0])


def torch_module(net: rk.Layer, dtype: Any, accelerated: bool) -> Any:
    with torch.device("cuda"):
        module = twins.torch_module(net).to(dtype)
    return rnnkit.torch.accelerate(module) if accelerated else module


def torch_runner(net: rk.Layer, inputs: Inputs, dtype: Any, accelerated: bool = False) -> Runner:
    module = torch_module(net, dtype, accelerated)
    x = (inputs.packed if inputs.workload.ragged else inputs.padded).to(dtype)
    state = as_state([part.to(dtype) for part in inputs.state])
    return Runner(lambda: module(x, state), lambda result: inputs.unpacked(result[0].data))


def cudnn_setup(net: rk.Layer, inputs: Inputs) -> tuple[Handle, Rnn, Shape, Memory]:
    """A handle, the network and the batch as cuDNN takes them, and its weight space."""
    rnn = Rnn.of(net._config)
    with queue_for(inputs.padded) as queue:
        handle = Handle(queue.device)
        space = WeightSpace(queue, handle, rnn, net._network, range(rnn.layers * rnn.directions))
        return handle, rnn, Shape.of(-np.sort(-inputs.lengths)), space.upload(queue.device, net._network)


def cudnn_runners(net: rk.Layer, inputs: Inputs) -> Callable[[Algorithm], Runner]:
    """cudnnRNNForward from compiled code, with descriptors and workspace made beforehand: only results are new."""
    handle, rnn, shape, space = cudnn_setup(net, inputs)
    x = inputs.rows
    h0, c0, *_ = *(part.data_ptr() for part in inputs.state), 0, 0
    y_like = x.new_empty((*x.shape[:-1], rnn.directions * rnn.h_size))
    h_like = x.new_empty((rnn.layers * rnn.directions, shape.size, rnn.hidden_size))
    y_layout, h_layout = ((tuple(like.shape), like.stride(), like.dtype) for like in (y_like, h_like))
    empty = torch._C._dynamo.guards._empty_strided_cuda  # the quickest way, which rnnkit takes too
    current_stream, has_cell = torch._C._cuda_getCurrentRawStream, rnn.mode == "lstm"

    def runner(algorithm: Algorithm) -> Runner:
        entry = Entry(handle, rnn, algorithm, shape)
        if algorithm is Algorithm.PERSIST_DYNAMIC:
            pointers = (c_void_p(handle.owner.handle), c_void_p(entry.descriptors.rnn.handle))
            if status := libraries.load("cudnn").cudnnBuildRNNDynamic(*pointers, shape.size):
                raise api.failure("BuildRNNDynamic", status)
        forward, workspace = entry.forward, x.new_empty(entry.workspace_size, dtype=torch.uint8)

        def run() -> Any:
            y, h, c = empty(*y_layout), empty(*h_layout), empty(*h_layout) if has_cell else None
            arrays = (x.data_ptr(), y.data_ptr(), h0, h.data_ptr(), c0, 0 if c is None else c.data_ptr())
            forward(current_stream(0), space.pointer, workspace.data_ptr(), *arrays)
            return y, h, c

        return Runner(run, lambda result: inputs.unpacked(result[0]))

    return runner


def replayed(runner: Runner) -> Runner:
    """The call, which has been made before, as a CUDA graph."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        graph.capture_begin()
        try:
            result = runner.run()
        finally:
            graph.capture_end()
    return Runner(graph.replay, lambda _: runner.outputs(result))
