"""Between the caller's rows and cuDNN's packed order, for any layout, lengths and direction."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rnnkit.arrays import Indices
from rnnkit.batch import Batch
from rnnkit.cuda import kernel
from rnnkit.cuda.cudnn.api import MAX_STEPS
from rnnkit.cuda.cudnn.descriptors import Shape
from rnnkit.cuda.device import Device
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.queue import Queue

_THREADS = 256


class Segment(NamedTuple):
    """As many steps as cuDNN takes in one call, of the sequences that have any of them."""

    begin: int  # steps taken before, in the direction of travel
    sequences: Indices  # longest first
    lengths: Indices  # of their parts in this segment


def segments(batch: Batch) -> Iterator[Segment]:
    lengths = batch.all_lengths
    order = np.argsort(-lengths, kind="stable")
    lengths = lengths[order]
    for begin in range(0, lengths[0], MAX_STEPS):
        count = np.count_nonzero(lengths > begin)
        yield Segment(begin, order[:count], np.minimum(lengths[:count] - begin, MAX_STEPS))


class RowMap(NamedTuple):
    """Slot j of packed step t is the caller's row `firsts[j] + t * stride`. The tables are on the device."""

    rows: int
    steps: int
    step_starts: int  # [steps]: each step's first packed row; 0 if all steps have the same number of slots
    firsts: int
    stride: int

    def gather(self, queue: Queue, source: int, row_bytes: int) -> int:
        """The caller's rows in packed order, as scratch memory."""
        packed = queue.scratch(self.rows * row_bytes)
        self._move("gather", queue, packed, source, row_bytes, row_bytes)
        return packed

    def scatter(self, queue: Queue, packed: int, target: int, row_bytes: int, target_pitch: int) -> None:
        self._move("scatter", queue, packed, target, row_bytes, target_pitch)

    def _move(self, name: str, queue: Queue, packed: int, unpacked: int, row_bytes: int, pitch: int) -> None:
        word = kernel.word_size(unpacked, row_bytes, pitch)
        blocks = -(-self.rows * (row_bytes // word) // _THREADS)
        launch = _kernel(queue.device, name, word).launch
        launch(queue.stream, blocks, packed, unpacked, row_bytes // word, pitch // word, *self)


def row_maps(queue: Queue, batch: Batch, segment: Segment, reverse: bool, states: int) -> tuple[RowMap, RowMap]:
    """The segment's rows in x and y, and its rows in a state [states, batch, width]."""
    begin, sequences, lengths = segment
    size, steps = len(sequences), int(lengths[0])
    first_steps = batch.all_lengths[sequences] - (begin + 1) if reverse else begin
    firsts = batch.starts[sequences] + first_steps * batch.step_stride
    slots = size - np.bincount(lengths).cumsum()  # [steps + 1]: how many sequences reach each step
    step_starts = slots.cumsum() - slots
    table = queue.upload(np.concatenate([sequences, firsts, step_starts], dtype=np.int64))
    stride = -batch.step_stride if reverse else batch.step_stride
    return (
        RowMap(int(step_starts[-1]), steps, table + 16 * size, table + 8 * size, stride),
        RowMap(states * size, states, 0, table, batch.size),
    )


def shape_in_place(batch: Batch) -> Shape | None:
    """The batch's shape, if its rows are in packed order as they lie."""
    in_order = batch.layout == "time_major" or batch.size == 1 or batch.steps == 1
    if in_order and batch.steps <= MAX_STEPS and (batch.lengths is None or batch.lengths.min() == batch.steps):
        return Shape(batch.size, batch.steps)
    return None


@functools.cache
def _kernel(device: Device, name: str, word: int) -> Kernel:
    return Kernel(kernel.function(device, "packing.cu", name, WORD=word), "PPqqqqPPq", _THREADS)
