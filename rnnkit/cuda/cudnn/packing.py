"""Between the caller's rows and cuDNN's packed order, for any layout, lengths and direction."""

import functools
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from rnnkit._native import packing
from rnnkit.arrays import Indices
from rnnkit.batch import Batch
from rnnkit.cuda import kernel
from rnnkit.cuda.cudnn.api import MAX_STEPS
from rnnkit.cuda.cudnn.descriptors import Shape
from rnnkit.cuda.device import Device
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.queue import Queue

_THREADS = 256
Rows: TypeAlias = tuple[int, int, int]  # the caller's pointer or 0 for none, bytes in a row, bytes from row to row


class Segment(NamedTuple):
    """As many steps as cuDNN takes in one call, of the sequences that have any of them."""

    shape: Shape
    rows: int
    table: Indices  # as cuda_src/packing.cu reads it
    stride: int


def segments(batch: Batch, reverse: bool) -> Iterator[Segment]:
    lengths, starts, stride = batch.all_lengths, batch.starts, batch.step_stride
    order = (-lengths).argsort(kind="stable")
    for begin in range(0, lengths[order[0]], MAX_STEPS):
        parts, rows, table = packing.segment(order, lengths, starts, stride, reverse, begin, MAX_STEPS)
        yield Segment(Shape.of(parts), rows, table, -stride if reverse else stride)


def shape_in_place(batch: Batch) -> Shape | None:
    """The batch's shape, if its rows are in packed order as they lie."""
    in_order = batch.layout == "time_major" or batch.size == 1 or batch.steps == 1
    if in_order and batch.steps <= MAX_STEPS and (batch.lengths is None or batch.lengths.min() == batch.steps):
        return Shape(batch.size, batch.steps)
    return None


class Packer:
    """Moves one segment's rows of x or y, with its rows of h and c, each [states, batch size, width]."""

    def __init__(self, queue: Queue, segment: Segment, states: int, batch_size: int) -> None:
        size, steps, _ = segment.shape
        self._queue, self._counts = queue, (segment.rows, states * size, states * size)
        self._layout = (queue.upload(segment.table), size, steps, segment.rows, segment.stride, states, batch_size)

    def allocate(self, arrays: tuple[Rows, Rows, Rows]) -> list[int]:
        """Scratch memory for their packed forms."""
        scratch = self._queue.scratch
        return [at and scratch(count * width) for (at, width, _), count in zip(arrays, self._counts, strict=True)]

    def move(self, direction: str, packed: list[int], arrays: tuple[Rows, Rows, Rows]) -> None:
        """`direction` is "gather", to fill the packed arrays, or "scatter"."""
        word = kernel.word_size(*arrays[0], *arrays[1], *arrays[2])
        fields, words = list[int](), 0
        for packed_at, (at, width, pitch), count in zip(packed, arrays, self._counts, strict=True):
            width = at and width // word
            fields += (packed_at, at, width, pitch // word)
            words += count * width
        launch = _kernel(self._queue.device, direction, word).launch
        launch(self._queue.stream, -(-words // _THREADS), *self._layout, *fields)


@functools.cache
def _kernel(device: Device, name: str, word: int) -> Kernel:
    return Kernel(kernel.function(device, "packing.cu", name, WORD=word), "P6q" + 3 * "PPqq", _THREADS)
