"""Between the caller's rows and cuDNN's packed order, for any layout, lengths and direction."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from rnnkit._native import packing
from rnnkit.batch import Batch
from rnnkit.cuda import copies, kernel
from rnnkit.cuda.cudnn.api import MAX_STEPS
from rnnkit.cuda.cudnn.descriptors import Shape
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.queue import Queue
from rnnkit.network import Config

_THREADS = 256
SMALL_TABLE = 3584  # bytes that travel with the launch, which spares an upload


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


def prefill(
    queue: Queue,
    config: Config,
    batch: Batch,
    segments: list[Segment],
    width: int,
    rows: int,
    given: tuple[int, int],
    states: tuple[int, int],
) -> None:
    """Write what cuDNN will not: the padding of `rows`, and the `states` of empty sequences, which are as `given`."""
    item_size = DTYPES[config.dtype].size
    if sum([segment.rows for segment in segments]) < batch.rows:
        copies.fill(queue.stream, rows, 0, batch.rows * width * item_size)
    if not segments or segments[0].shape.size < batch.size:
        for source, target, units in zip(given, states, config.state_widths, strict=False):
            copies.fill(
                queue.stream, target, source, config.num_layers * config.directions * batch.size * units * item_size
            )


class Kernels(NamedTuple):
    """What a Packer queues on one device."""

    launchers: Callable[[int], list[Callable[..., None]]]  # of gather and scatter, for words of so many bytes
    upload: Callable[[int, bytes, int], None]  # takes the stream, a table and its place
    threads: int = _THREADS
    small_table: int = SMALL_TABLE


@functools.cache
def kernels(device: Device) -> Kernels:
    return Kernels(functools.cache(functools.partial(_launchers, device)), functools.partial(copies.upload, device))


def _launchers(device: Device, word: int) -> list[Callable[..., None]]:
    fields, defines = f"P6q{3 * 'PPqq'}{SMALL_TABLE}s", {"WORD": word, "SMALL_TABLE": SMALL_TABLE}
    functions = (kernel.function(device, "packing.cu", name, **defines) for name in ("gather", "scatter"))
    return [Kernel(function, fields, _THREADS).launch for function in functions]
