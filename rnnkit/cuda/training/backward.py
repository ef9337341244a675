"""One layer's way back: its time loop turns the tape into deltas, which the large products then multiply."""

from typing import NamedTuple

from rnnkit.batch import Batch
from rnnkit.cuda import cublas, memory
from rnnkit.cuda.backend import Pointers
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.parameters import Addresses
from rnnkit.cuda.script import Stream
from rnnkit.cuda.sequences import DeviceBatch, Table
from rnnkit.cuda.stack import Stack, Steps
from rnnkit.cuda.training.products import LargeProducts, Plan

MOST_BYTES_AT_ONCE = 32 << 20  # of deltas; with fewer, the launches for a second half cost more than the room is worth


class _Span(NamedTuple):
    """Some of the steps, whose rows lie together."""

    first_row: int
    rows: int
    length: int
    steps: Steps
    plans: list[Plan]


class LayersBack:
    """Runs any one layer backwards, in `scratch_bytes`. A long batch goes back in halves, where its rows allow that."""

    def __init__(self, stack: Stack, products: LargeProducts, batch: Batch, table: Table) -> None:
        config, self._stack, self._products, self._table = stack.config, stack, products, table
        self._item_size = DTYPES[config.dtype].size
        row_bytes, parts = products.delta_pitch * self._item_size, [(0, batch)]
        in_order = batch.all_equal and batch.layout == "time_major" and config.directions == 1 and not config.reverse
        if in_order and batch.steps > 1 and batch.rows * row_bytes > MOST_BYTES_AT_ONCE:
            half = batch.steps // 2
            parts = [(half * batch.size, batch._replace(steps=batch.steps - half)), (0, batch._replace(steps=half))]
        self._spans = [
            _Span(first, part.rows, part.steps, stack.loop.steps_back(part), products.plans(part.rows))
            for first, part in parts
        ]
        rows, steps = parts[0][1].rows, self._spans[0].steps  # the other is no larger, and has the same form

        self._preparation = stack.preparation(steps.form)
        _, self._loop_scratch, loop_bytes = memory.lay_out(self._preparation.size, steps.scratch_bytes)
        # The time loop is done with its weights and scratch when the large products start in their place.
        rest = max(loop_bytes, *[plan.scratch_bytes for span in self._spans for plan in span.plans])
        _, self._deltas, self._rest, self.scratch_bytes = memory.lay_out(cublas.WORKSPACE_BYTES, rows * row_bytes, rest)

    def run(
        self,
        stream: Stream,
        index: int,
        weights: Addresses,
        targets: Addresses,
        scratch: int,
        batch: DeviceBatch,
        track: list[int],
        gradients: Pointers,
    ) -> None:
        """`track` is the layer's input, sums and kept values. That of x among its `gradients` may be that of y too."""
        stack, products, (dx, dh0, dc0, _, dy, dh, dc, dcells) = self._stack, self._products, gradients
        stages = stack.places.of_layer(index, weights)
        own_targets = stack.places.of_layer(index, targets) if targets else []
        deltas, rest = scratch + self._deltas, scratch + self._rest
        self._table.fill_padding(stream, batch, deltas, 0, products.delta_pitch, 0)
        for adds, (first_row, rows, length, steps, plans) in enumerate(self._spans):
            arrays, part = (*track, dx, dy, dcells), batch
            if len(self._spans) > 1:
                arrays = self._from_row(index, first_row, arrays)
                part = batch._replace(steps=length, resets=batch.resets and batch.resets + first_row)
            x, sums, kept, own_dx, own_dy, own_dcells = arrays
            # Weights change between one training step and the next, so their transposes are not worth keeping.
            ready = self._preparation.run(stream, stages, rest)
            layer = (*part, sums, 0, ready.parameters, dh, dc, dh0, dc0, own_dy, own_dcells, kept, deltas)
            steps.queue(stream, ready, layer, scratch, rest + self._loop_scratch)
            plan = plans[index > 0]
            products.run(stream, scratch, rest, plan, rows, deltas, x, kept, stages, own_dx, own_targets, adds > 0)
            dh, dc = dh0, dc0

    def _from_row(self, index: int, row: int, arrays: tuple[int, ...]) -> tuple[int, ...]:
        """Those of a layer's track, and the gradients of its x, y and cells."""
        config, x = self._stack.config, self._stack.products[index]
        widths = (x.depth, x.pitch, self._products.kept_pitch, x.depth, config.output_size, config.hidden_size)
        return tuple(at and at + row * width * self._item_size for at, width in zip(arrays, widths, strict=True))
