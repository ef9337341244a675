"""All that a call can work out from its batch alone: layer after layer, one product for the input, then a time loop."""

import functools
from abc import ABC, abstractmethod

from rnnkit.batch import Batch
from rnnkit.cuda import cublas, memory
from rnnkit.cuda.backend import Prepared
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.parameters import Addresses
from rnnkit.cuda.preparation import Ready
from rnnkit.cuda.script import Stream, script
from rnnkit.cuda.sequences import DeviceBatch, Table
from rnnkit.cuda.split import Room
from rnnkit.cuda.stack import Stack, Steps
from rnnkit.network import Config


class Program(ABC):
    scratch_bytes = 0
    has_one_stream = True  # as a script needs

    def __init__(self, stack: Stack, batch: Batch) -> None:
        self.stack, self._table = stack, Table(stack.sequences, batch)
        self._table_bytes = memory.aligned(self._table.size)

    @abstractmethod
    def run(
        self, stream: Stream, weights: Addresses, scratch: int, batch: DeviceBatch, pointers: tuple[int, ...]
    ) -> None: ...

    def prepared(self) -> Prepared:
        own = self.stack.own
        run = functools.partial(script(self.stack.device), self._queue) if self.has_one_stream else self._queue
        return Prepared(run, own.memory[0] if own else None, self._table_bytes + self.scratch_bytes)

    def _queue(
        self,
        stream: Stream,
        weights: Addresses,
        workspace: int,
        x: int,
        y: int,
        h0: int,
        h: int,
        c0: int,
        c: int,
        resets: int = 0,
        lengths: int = 0,
        cells: int = 0,
    ) -> None:
        """`weights` counts only if the network has none."""
        batch = self._table.write(stream, workspace, lengths, resets, y, cells)
        self.run(stream, weights, workspace + self._table_bytes, batch, (x, h0, c0, resets, y, h, c, cells))


class States:
    """Finds a layer's part of the states [layers * directions, batch, width]."""

    def __init__(self, config: Config, batch: Batch) -> None:
        unit_bytes = config.directions * batch.size * DTYPES[config.dtype].size
        self._h_bytes, self._c_bytes = unit_bytes * config.state_widths[0], unit_bytes * config.hidden_size

    def of_layer(self, index: int, h0: int, c0: int, h: int, c: int) -> tuple[int, int, int, int]:
        h_at, c_at = index * self._h_bytes, index * self._c_bytes
        return h0 and h0 + h_at, c0 and c0 + c_at, h + h_at, c and c + c_at


class Layers:
    """Runs any one layer forwards on up to `rows` rows, in `scratch_bytes`."""

    def __init__(self, stack: Stack, rows: int, steps: Steps) -> None:
        self._stack, self._steps, products = stack, steps, stack.products[:2]
        self.results_bytes = rows * products[0].pitch * DTYPES[stack.config.dtype].size
        # Of the first layer, and of the others.
        self._methods = [each.method(rows) for each in products]
        self._preparations = [
            stack.preparation(steps.form, None if method.division else each, method.splits)
            for each, method in zip(products, self._methods, strict=True)
            if not stack.own
        ]
        weights_bytes = max([each.size for each in self._preparations], default=0)
        # The input's parts are done with when the time loop starts in their place.
        rest = max(steps.scratch_bytes, *[each.parts_bytes(rows) for each in products])
        _, self._weights, self._scales, self._rest, self.scratch_bytes = memory.lay_out(
            cublas.WORKSPACE_BYTES, weights_bytes, 4 * rows, rest
        )

    def prepare(self, stream: Stream, index: int, weights: Addresses, scratch: int) -> Ready:
        """The layer's own weights, or else the call's, in the scratch."""
        stack = self._stack
        if stack.own:
            return stack.own.layers[index]
        return self._preparations[index > 0].run(stream, stack.places.of_layer(index, weights), scratch + self._weights)

    def run(
        self,
        stream: Stream,
        index: int,
        ready: Ready,
        scratch: int,
        batch: DeviceBatch,
        rows: int,
        x: int,
        results: int,
        *arrays: int,
    ) -> None:
        """The input's product goes to `results`. `arrays` are the LAYER_FIELDS that follow the parameters."""
        room = Room(scratch, results, scratch + self._scales, scratch + self._rest)
        scales = self._stack.products[index].run(stream, self._methods[index > 0], x, rows, ready.input, room)
        self._steps.queue(stream, ready, (*batch, results, scales, ready.parameters, *arrays), scratch, room.parts)


class LoopProgram(Program):
    def __init__(self, stack: Stack, batch: Batch) -> None:
        super().__init__(stack, batch)
        self._layers, self._states = Layers(stack, batch.rows, stack.loop.steps(batch)), States(stack.config, batch)
        self._rows, self.scratch_bytes = batch.rows, self._layers.scratch_bytes + self._layers.results_bytes

    def run(
        self, stream: Stream, weights: Addresses, scratch: int, batch: DeviceBatch, pointers: tuple[int, ...]
    ) -> None:
        x, h0, c0, _, y, h, c, cells = pointers
        results, last = scratch + self._layers.scratch_bytes, self.stack.config.num_layers - 1
        for index in range(last + 1):
            # y can hold every layer's output: its product is complete before the next layer writes there.
            arrays = (*self._states.of_layer(index, h0, c0, h, c), y, cells if index == last else 0, 0, 0)
            ready = self._layers.prepare(stream, index, weights, scratch)
            self._layers.run(stream, index, ready, scratch, batch, self._rows, y if index else x, results, *arrays)
