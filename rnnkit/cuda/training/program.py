"""A batch's way forwards through the layers, writing a tape, and its way back."""

from collections.abc import Sequence
from typing import NamedTuple

from rnnkit.arrays import Array
from rnnkit.batch import Batch
from rnnkit.cuda import copies, memory, parameters
from rnnkit.cuda.backend import Pointers
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.parameters import Addresses
from rnnkit.cuda.program import Layers, States
from rnnkit.cuda.queue import Queue
from rnnkit.cuda.script import Stream, script
from rnnkit.cuda.sequences import Table
from rnnkit.cuda.stack import Stack
from rnnkit.cuda.training.backward import LayersBack
from rnnkit.cuda.training.dropout import Dropper
from rnnkit.cuda.training.products import LargeProducts
from rnnkit.engine import NO_DROPOUT, Dropout


class Trainer:
    """What training needs beside a Stack, for any batch."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.products = LargeProducts(stack.device, stack.network)
        self.dropper = Dropper(stack.device, stack.network)


class StackTape(NamedTuple):
    program: "TrainingProgram"
    memory: Array
    pointer: int
    resets: int  # its own copy
    dropout: Dropout

    def backward(self, queue: Queue, gradients: Pointers, weights: Sequence[Array] | None, targets: Addresses) -> None:
        self.program.backward(self, queue, gradients, weights, targets)


class TrainingProgram:
    """The tape has the table and the resets, and then each layer's input, gates' sums and kept values.

    Its rows are those of x. Padding is zero in it and in the deltas, so the large products can take all rows.
    """

    def __init__(self, trainer: Trainer, batch: Batch) -> None:
        stack, rows = trainer.stack, batch.rows
        config, self._trainer, self._stack, self._rows = stack.config, trainer, stack, rows
        self._table, self._states = Table(stack.sequences, batch), States(config, batch)
        self._layers = Layers(stack, rows, stack.loop.steps(batch, records=True))
        self._layers_back = LayersBack(stack, trainer.products, batch, self._table)
        self._kept_width = trainer.products.kept_pitch
        column_bytes = rows * DTYPES[config.dtype].size
        self._x_bytes = column_bytes * config.input_size

        sizes = [self._table.size, rows]
        for product in stack.products:
            sizes += [column_bytes * product.depth, self._layers.results_bytes, column_bytes * self._kept_width]
        _, self._resets, *self._tracks, self._tape_bytes = memory.lay_out(*sizes)

        self._between_bytes = memory.aligned(column_bytes * config.output_size * (config.num_layers > 1))
        self._forwards, self._backwards = script(stack.device), script(stack.device)

    def record(
        self, queue: Queue, pointers: Pointers, lengths: int, weights: Sequence[Array] | None, dropout: Dropout
    ) -> StackTape:
        addresses = parameters.read(queue, self._stack.network, weights)
        array, tape = queue.empty((self._tape_bytes,), "uint8")
        arguments = (addresses, tape, queue.scratch(self._layers.scratch_bytes), lengths, pointers)
        if dropout.probability:  # each call has a mask of its own
            self._queue_forwards(queue.stream, *arguments, dropout)
        else:
            self._forwards(self._queue_forwards, queue.stream, *arguments)
        return StackTape(self, array, tape, pointers.resets and tape + self._resets, dropout)

    def backward(
        self, tape: StackTape, queue: Queue, gradients: Pointers, weights: Sequence[Array] | None, targets: Addresses
    ) -> None:
        stack = self._stack
        scratch = queue.scratch(self._between_bytes + self._layers_back.scratch_bytes)
        arguments = (
            parameters.read(queue, stack.network, weights),
            targets,
            tape.pointer,
            tape.resets,
            scratch,
            gradients,
        )
        if tape.dropout.probability:
            self._queue_backwards(queue.stream, *arguments, tape.dropout)
        else:
            self._backwards(self._queue_backwards, queue.stream, *arguments)

    def _queue_forwards(
        self,
        stream: Stream,
        weights: Addresses,
        tape: int,
        scratch: int,
        lengths: int,
        pointers: Sequence[int],
        dropout: Dropout = NO_DROPOUT,
    ) -> None:
        stack, (x, h0, c0, resets, y, h, c, cells) = self._stack, pointers
        last = stack.config.num_layers - 1
        if resets:
            copies.fill(stream, tape + self._resets, resets, self._rows)
        copies.fill(stream, self._track(tape, 0)[0], x, self._x_bytes)
        batch = self._table.write(stream, tape, lengths, resets and tape + self._resets, y, cells)
        for index, product in enumerate(stack.products):
            x, sums, kept = self._track(tape, index)
            self._table.fill_padding(stream, batch, x, kept, product.depth, self._kept_width)
            results = (y, cells) if index == last else (self._track(tape, index + 1)[0], 0)
            states = self._states.of_layer(index, h0, c0, h, c)
            ready = self._layers.prepare(stream, index, weights, scratch)
            self._layers.run(stream, index, ready, scratch, batch, self._rows, x, sums, *states, *results, kept, 0)
            if index < last:
                self._trainer.dropper.run(stream, batch, self._rows, dropout, index, results[0])

    def _queue_backwards(
        self,
        stream: Stream,
        weights: Addresses,
        targets: Addresses,
        tape: int,
        resets: int,
        scratch: int,
        gradients: Sequence[int],
        dropout: Dropout = NO_DROPOUT,
    ) -> None:
        stack, batch, (dx, dh0, dc0, _, dy, dh, dc, dcells) = self._stack, self._table.at(tape, resets), gradients
        weights = stack.own.addresses if stack.own else weights
        between, scratch = scratch, scratch + self._between_bytes
        for index in reversed(range(stack.config.num_layers)):
            states = self._states.of_layer(index, dh, dc, dh0, dc0)
            own = Pointers(between if index else dx, *states[2:], 0, dy, *states[:2], dcells)
            self._layers_back.run(stream, index, weights, targets, scratch, batch, self._track(tape, index), own)
            if index:
                self._trainer.dropper.run(stream, batch, self._rows, dropout, index - 1, between)
            dy, dcells = between, 0

    def _track(self, tape: int, layer: int) -> list[int]:
        return [tape + start for start in self._tracks[3 * layer : 3 * layer + 3]]
