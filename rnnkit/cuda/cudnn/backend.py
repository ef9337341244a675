"""Runs a network through cudnnRNNForward, and makes up for what that lacks."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from rnnkit._native.packing import Packer
from rnnkit.activations import SIGMOID, TANH
from rnnkit.batch import Batch
from rnnkit.call import Call
from rnnkit.cuda import parameters
from rnnkit.cuda.backend import BatchKey, Pointers, Prepared, Tape
from rnnkit.cuda.cudnn import api, packing
from rnnkit.cuda.cudnn.cache import CudnnRNNCache
from rnnkit.cuda.cudnn.descriptors import Algorithm, Rnn, Shape
from rnnkit.cuda.cudnn.handle import Entry
from rnnkit.cuda.cudnn.packing import Segment
from rnnkit.cuda.cudnn.training import CudnnTape
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.memory import Memory
from rnnkit.cuda.parameters import Addresses
from rnnkit.cuda.queue import Queue
from rnnkit.engine import Dropout, Plan
from rnnkit.network import Config, Network


class _Weights(NamedTuple):
    pointer: int
    memory: Memory | None  # None if they are the call's


class CudnnBackend:
    def __init__(self, network: Network) -> None:
        config = network.config
        self.cache = CudnnRNNCache()
        self._network, self._config, self._rnn = network, config, Rnn.of(config)
        self._parts = range(config.num_layers * config.directions)
        self._item_size = DTYPES[config.dtype].size
        self._variant_refusal = _variant_refusal(config)

    def refusal(self, call: Call, device: Device, trains: bool = False) -> str | None:
        if trains and call.batch.steps > api.MAX_STEPS:
            return f"trains on at most {api.MAX_STEPS} steps"
        if call.batch.layout == "packed":
            return "takes no packed rows"
        if call.resets is not None:
            return "has no resets"
        if call.batch.device_lengths is not None:
            return "needs lengths on the host"
        return "returns no cells but the last" if call.return_cells else self._variant_refusal

    def plan(self, call: Call, device: Device) -> Plan:
        segments = packing.segments(call.batch, self._config.reverse) if call.batch.size else []
        if not segments:
            return Plan(str(device), "cudnn", "none", "batch", 1, "no steps to run")
        rnn = self._part(0) if self._runs_apart(call.batch) else self._rnn
        algorithm = self.cache.entry(device, rnn, segments[0].shape).algorithm
        detail = "rows in place" if self._shape_in_place(call.batch) else "rows gathered by step"
        pieces = f", time in {len(segments)} pieces" if len(segments) > 1 else ""
        return Plan(str(device), "cudnn", algorithm.name, "batch", 1, detail + pieces)

    def run(self, call: Call, queue: Queue, pointers: Pointers) -> None:
        network, batch = self._network, call.batch
        x, h0, c0, _, y, h, c, _ = pointers
        given = parameters.read(queue, network, call.weights)
        if self._runs_apart(batch):
            self._run_apart(queue, network, given, batch, pointers)
            return
        weights = self._weights(queue, self._rnn, network, self._parts, given)
        if shape := self._shape_in_place(batch):
            prepared = self._forward(queue, self._rnn, shape, weights, None, x, y, h0, h, c0, c)
        else:
            segments = packing.segments(batch, self._config.reverse)
            self._prefill(queue, batch, segments, pointers)
            calls = self._run_packed(queue, self._rnn, weights, batch, segments, pointers)
            if not segments or (segments[0].rows, segments[0].shape.size) != (batch.rows, batch.size):
                return  # one call of cuDNN has not written all results
            shape, prepared = segments[0].shape, calls[0]
        if weights.memory:
            self.cache.keep_latest(self._rnn, shape, BatchKey.of(batch), network, prepared)

    def record(self, call: Call, queue: Queue, pointers: Pointers, dropout: Dropout) -> Tape:
        tape = CudnnTape(self.cache, self._network, queue, call, dropout)
        tape.record(queue, pointers, call.weights)
        return tape

    def prepared(self, key: BatchKey) -> Prepared | None:
        return self.cache.latest(key, self._network)

    def load(self, network: Network) -> None:
        self._network = network
        self.cache.drop_weights()

    def close(self) -> None:
        self.cache.close()

    def _shape_in_place(self, batch: Batch) -> Shape | None:
        return None if self._config.reverse else packing.shape_in_place(batch)

    def _runs_apart(self, batch: Batch) -> bool:
        """Time can be cut only while it runs one way, so on long input each layer and direction runs by itself."""
        return batch.steps > api.MAX_STEPS and self._rnn.directions == 2

    def _part(self, layer: int) -> Rnn:
        return self._rnn._replace(input_size=self._config.layer_input_size(layer), layers=1, directions=1)

    def _run_apart(self, queue: Queue, network: Network, given: Addresses, batch: Batch, pointers: Pointers) -> None:
        segments = packing.segments(batch, reverse=False), packing.segments(batch, reverse=True)
        self._prefill(queue, batch, segments[0], pointers)
        h_bytes, c_bytes = self._rnn.h_size * self._item_size, self._rnn.hidden_size * self._item_size
        below = pointers.x
        for layer in range(self._rnn.layers):
            above = pointers.y if layer == self._rnn.layers - 1 else queue.scratch(batch.rows * 2 * h_bytes)
            for direction in (0, 1):
                rnn, part = self._part(layer), 2 * layer + direction
                h0, h = (start and start + part * batch.size * h_bytes for start in (pointers.h0, pointers.h))
                c0, c = (start and start + part * batch.size * c_bytes for start in (pointers.c0, pointers.c))
                own = Pointers(below, h0, c0, 0, above + direction * h_bytes, h, c, 0)
                self._run_packed(
                    queue, rnn, self._weights(queue, rnn, network, (part,), given), batch, segments[direction], own
                )
            below = above

    def _prefill(self, queue: Queue, batch: Batch, segments: list[Segment], pointers: Pointers) -> None:
        _, h0, c0, _, y, h, c, _ = pointers
        packing.prefill(queue, self._config, batch, segments, self._config.output_size, y, (h0, c0), (h, c))

    def _weights(self, queue: Queue, rnn: Rnn, network: Network, parts: Sequence[int], given: Addresses) -> _Weights:
        space, own = self.cache.weights(queue, rnn, network, parts)
        return _Weights(space.at(queue, own, given), own)

    def _run_packed(
        self, queue: Queue, rnn: Rnn, weights: _Weights, batch: Batch, segments: list[Segment], at: Pointers
    ) -> list[Prepared]:
        sizes = (rnn.input_size, rnn.h_size, rnn.hidden_size, rnn.directions * rnn.h_size)
        widths, y_pitch = tuple([size * self._item_size for size in sizes]), self._config.output_size * self._item_size
        x, h0, c0, _, y, h, c, _ = at
        kernels, calls = packing.kernels(queue.device), []
        for segment in segments:
            packer = Packer(kernels, segment, rnn.layers * rnn.directions, batch.size, widths, y_pitch)
            with queue.scope():
                calls.append(self._forward(queue, rnn, segment.shape, weights, packer, x, y, h0, h, c0, c))
            h0, c0 = h, c
        return calls

    def _forward(
        self, queue: Queue, rnn: Rnn, shape: Shape, weights: _Weights, packer: Packer | None, *arrays: int
    ) -> Prepared:
        """Queue one call of cuDNN. `arrays` are x, y, h0, h, c0 and c, in packed order unless there is a packer."""
        entry = self.cache.entry(queue.device, rnn, shape)
        try:
            return _queue_entry(queue, entry, weights, packer, arrays)
        except api.NotSupportedError:
            if entry.algorithm is Algorithm.STANDARD:
                raise
            return _queue_entry(queue, self.cache.fall_back(queue.device, rnn, shape), weights, packer, arrays)


def _queue_entry(
    queue: Queue, entry: Entry, weights: _Weights, packer: Packer | None, arrays: tuple[int, ...]
) -> Prepared:
    if packer is None:
        prepared = Prepared(entry.forward, weights.memory, entry.workspace_size)
    else:
        run = functools.partial(packer.run, entry.forward)
        prepared = Prepared(run, weights.memory, packer.workspace_size + entry.workspace_size)
    prepared.run(queue.stream, weights.pointer, queue.scratch(prepared.workspace_size), *arrays)
    return prepared


def _variant_refusal(config: Config) -> str | None:
    options = config.cell_options[0]
    if config.cell not in ("lstm", "gru", "rnn"):
        return f"has no cell {config.cell!r}"
    if options.peepholes:
        return "has no peepholes"
    if options.clip is not None:
        return "cannot clip the gates' arguments"
    if not config.reset_after:
        return "has no GRU with reset_after=False"
    if options != config.cell_options[-1]:
        return "takes the same activations in both directions"
    if config.cell == "rnn":
        return None if options.candidate.name in ("tanh", "relu") else "has no activation but tanh and relu for an RNN"
    if (options.gate, options.candidate, options.cell) != (SIGMOID, TANH, TANH):
        return "has no activations but the default sigmoid and tanh"
    return None
