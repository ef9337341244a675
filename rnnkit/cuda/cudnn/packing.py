"""Between the caller's rows and cuDNN's packed order, for any layout, lengths and direction."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from rnnkit._native import packing
from rnnkit.batch import Batch
from rnnkit.cuda import kernel
from rnnkit.cuda.cudnn.api import MAX_STEPS
from rnnkit.cuda.cudnn.descriptors import Shape
from rnnkit.cuda.device import Device
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.queue import Queue

_THREADS, _ALIGNMENT = 256, 256
SMALL_TABLE = 3584  # bytes that travel with the launch, which spares an upload
Rows: TypeAlias = tuple[int, int, int]  # the caller's pointer or 0 for none, bytes in a row, bytes from row to row


class Segment(NamedTuple):
    """As many steps as cuDNN takes in one call, of the sequences that have any of them."""

    shape: Shape
    rows: int
    table: bytes  # as cuda_src/packing.cu reads it
    stride: int


def segments(batch: Batch, reverse: bool) -> list[Segment]:
    stride = batch.step_stride
    found = packing.segments(batch.all_lengths, batch.starts, stride, reverse, MAX_STEPS)
    return [
        Segment(Shape(size, steps, lengths), rows, table, -stride if reverse else stride)
        for size, steps, lengths, rows, table in found
    ]


def shape_in_place(batch: Batch) -> Shape | None:
    """The batch's shape, if its rows are in packed order as they lie."""
    in_order = batch.layout == "time_major" or batch.size == 1 or batch.steps == 1
    if in_order and batch.steps <= MAX_STEPS and (batch.lengths is None or batch.lengths.min() == batch.steps):
        return Shape(batch.size, batch.steps)
    return None


class Packer:
    """Moves one segment's rows of x, h0 and c0 to scratch memory, and those of y, h and c back from it."""

    def __init__(self, queue: Queue, segment: Segment, states: int, batch_size: int, arrays: Sequence[Rows]) -> None:
        """`arrays` are those six, with each state [states, batch_size, width]."""
        (size, steps, _), rows, table, stride = segment
        uploaded = queue.upload(table) if len(table) > SMALL_TABLE else 0
        self._queue, self._table = queue, b"" if uploaded else table
        self._layout = (uploaded, size, steps, rows, stride, states, batch_size)
        self._word = word = kernel.word_size(*itertools.chain(*arrays))
        counts = (rows, states * size, states * size) * 2
        self._sizes = [at and count * width for (at, width, _), count in zip(arrays, counts, strict=True)]
        free = queue.scratch(sum(self._sizes) + len(arrays) * _ALIGNMENT)
        self._fields: list[int] = []
        for (at, width, pitch), size in zip(arrays, self._sizes, strict=True):
            self._fields += (free, at, width // word, pitch // word) if at else (0, 0, 0, 0)
            free += -(-size // _ALIGNMENT) * _ALIGNMENT
        self.packed = self._fields[::4]  # the six pointers for cuDNN

    def gather(self) -> None:
        self._move("gather", sum(self._sizes[:3]), self._fields[:12])

    def scatter(self) -> None:
        self._move("scatter", sum(self._sizes[3:]), self._fields[12:])

    def _move(self, name: str, size: int, fields: list[int]) -> None:
        launch = _kernel(self._queue.device, name, self._word).launch
        launch(self._queue.stream, -(-size // (self._word * _THREADS)), *self._layout, *fields, self._table)


@functools.cache
def _kernel(device: Device, name: str, word: int) -> Kernel:
    function = kernel.function(device, "packing.cu", name, WORD=word, SMALL_TABLE=SMALL_TABLE)
    return Kernel(function, f"P6q{3 * 'PPqq'}{SMALL_TABLE}s", _THREADS)
