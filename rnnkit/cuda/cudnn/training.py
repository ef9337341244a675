"""Training through cuDNN. Rows are always gathered into its order, which is also the copy that the tape needs.

cuDNN's own dropout draws from a running state, which no seed repeats short of building it anew. So with dropout, each
layer is a call of its own, and rnnkit's mask applies between them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rnnkit._native.packing import Packer
from rnnkit.arrays import Array
from rnnkit.call import Call
from rnnkit.cuda import copies, memory, parameters
from rnnkit.cuda.backend import Pointers
from rnnkit.cuda.cudnn import packing
from rnnkit.cuda.cudnn.cache import CudnnRNNCache
from rnnkit.cuda.cudnn.descriptors import Rnn
from rnnkit.cuda.cudnn.handle import TrainingEntry
from rnnkit.cuda.cudnn.weights import WeightSpace
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.memory import Memory
from rnnkit.cuda.parameters import Addresses
from rnnkit.cuda.program import States
from rnnkit.cuda.queue import Queue
from rnnkit.cuda.sequences import Sequences, Table
from rnnkit.cuda.training.dropout import Dropper
from rnnkit.engine import Dropout
from rnnkit.network import Network


class _Group(NamedTuple):
    """The layers of one call of cuDNN."""

    first_layer: int
    entry: TrainingEntry
    space: WeightSpace
    own_weights: Memory | None
    forwards: Packer
    backwards: Packer
    packed: list[int]  # x, y, h0 and c0 in the tape, once the call is queued, and then the reserve


class CudnnTape:
    """It keeps the descriptors and weights that it uses, whatever becomes of the cache."""

    def __init__(self, cache: CudnnRNNCache, network: Network, queue: Queue, call: Call, dropout: Dropout) -> None:
        config, batch = network.config, call.batch
        self._network, self._batch, self._dropout = network, batch, dropout
        self._item_size, self._segments = DTYPES[config.dtype].size, packing.segments(batch, config.reverse)
        self._drops = dropout.probability > 0 and config.num_layers > 1
        layers = 1 if self._drops else config.num_layers
        firsts = range(0, config.num_layers, layers) if self._segments else ()
        self._groups = [self._group(cache, queue, first, layers) for first in firsts]
        self._table = Table(Sequences(queue.device, config), batch) if self._drops else None
        self._dropper = Dropper(queue.device, network)
        sizes = (each.forwards.workspace_size + each.entry.reserve_size for each in self._groups)
        _, *self._starts, size = memory.lay_out(self._table.size if self._table else 0, *sizes)
        self.memory, self._pointer = queue.empty((size,), "uint8")

    def record(self, queue: Queue, pointers: Pointers, weights: Sequence[Array] | None) -> None:
        x, h0, c0, _, y, h, c, _ = pointers
        config, addresses = self._network.config, parameters.read(queue, self._network, weights)
        packing.prefill(queue, config, self._batch, self._segments, config.output_size, y, (h0, c0), (h, c))
        if self._table:
            self._sequences = self._table.write(queue.stream, self._pointer, 0, 0, y, 0)
        for group, start in zip(self._groups, self._starts, strict=True):

            def forward(stream: int, space: int, reserve: int, *arrays: int, group: _Group = group) -> None:
                x, y, h0, _, c0, _ = arrays
                group.packed[:] = x, y, h0, c0, reserve
                group.entry.forward(stream, space, queue.scratch(group.entry.workspace_size), reserve, *arrays)

            with queue.scope():
                if group.first_layer:  # y holds each layer's output in turn: it is gathered before it is overwritten
                    self._drop(queue, group.first_layer - 1, y)
                states, space = self._states(group, h0, h, c0, c), group.space.at(queue, group.own_weights, addresses)
                group.forwards.run(
                    forward, queue.stream, space, self._pointer + start, y if group.first_layer else x, y, *states
                )

    def backward(self, queue: Queue, gradients: Pointers, weights: Sequence[Array] | None, targets: Addresses) -> None:
        dx, dh0, dc0, _, dy, dh, dc, _ = gradients
        config, column_bytes = self._network.config, self._batch.rows * self._item_size
        addresses, dx = (
            parameters.read(queue, self._network, weights),
            dx or queue.scratch(column_bytes * config.input_size),
        )
        packing.prefill(queue, config, self._batch, self._segments, config.input_size, dx, (dh, dc), (dh0, dc0))
        between = queue.scratch(column_bytes * config.output_size) if self._drops or not dy else 0
        if not dy:
            copies.fill(queue.stream, dy := between, 0, column_bytes * config.output_size)
        if targets and not self._groups:
            for target, size in zip(targets, parameters.sizes(self._network), strict=False):
                copies.fill(queue.stream, target, 0, size)
        for group in reversed(self._groups):

            def backward(stream: int, space: int, _: int, *arrays: int, group: _Group = group) -> None:
                entry, (*packed, reserve) = group.entry, group.packed
                # cuDNN overwrites the reserve, which another call of `backward` needs again.
                copies.fill(queue.stream, copy := queue.scratch(entry.reserve_size), reserve, entry.reserve_size)
                found = queue.scratch(group.space.size) if targets else 0
                entry.backward(stream, space, queue.scratch(entry.workspace_size), copy, packed, arrays, found)
                if targets:
                    group.space.read_gradients(stream, found, targets)

            with queue.scope():
                states, space = (
                    self._states(group, dh, dh0, dc, dc0),
                    group.space.at(queue, group.own_weights, addresses),
                )
                scratch, below = queue.scratch(group.backwards.workspace_size), between if group.first_layer else dx
                group.backwards.run(backward, queue.stream, space, scratch, dy, below, *states)
                if group.first_layer:
                    self._drop(queue, group.first_layer - 1, dy := between)

    def _group(self, cache: CudnnRNNCache, queue: Queue, first: int, layers: int) -> _Group:
        network, config, (segment,) = self._network, self._network.config, self._segments
        rnn = Rnn.of(config)._replace(input_size=config.layer_input_size(first), layers=layers)
        parts = range(first * rnn.directions, (first + layers) * rnn.directions)
        x, h, c, y = (
            self._item_size * size for size in (rnn.input_size, rnn.h_size, rnn.hidden_size, config.output_size)
        )
        shared = (packing.kernels(queue.device), segment, len(parts), self._batch.size)
        entry, (space, own) = (
            cache.training_entry(queue.device, rnn, segment.shape),
            cache.weights(queue, rnn, network, parts),
        )
        return _Group(first, entry, space, own, Packer(*shared, (x, h, c, y), y), Packer(*shared, (y, h, c, x), x), [])

    def _states(self, group: _Group, h0: int, h: int, c0: int, c: int) -> tuple[int, int, int, int]:
        """The group's part of each, in cuDNN's order."""
        h0, c0, h, c = States(self._network.config, self._batch).of_layer(group.first_layer, h0, c0, h, c)
        return h0, h, c0, c

    def _drop(self, queue: Queue, layer: int, target: int) -> None:
        self._dropper.run(queue.stream, self._sequences, self._batch.rows, self._dropout, layer, target)
