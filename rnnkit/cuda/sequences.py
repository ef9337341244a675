"""A batch as the kernels see it (cuda_src/batch.cuh). The device's context must be current."""

from typing import NamedTuple

import numpy as np

from rnnkit.batch import Batch
from rnnkit.cuda import kernel
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.queue import Queue
from rnnkit.network import Config

BATCH_FIELDS = "2P4i"
ROW_LIMIT = 2**31 - 1

_SEQUENCE_BYTES = 16
_SORT_THREADS = 1024
_FILL_WARPS = 8


class DeviceBatch(NamedTuple):
    table: int
    resets: int
    size: int
    steps: int
    sequence_stride: int
    step_stride: int


def describe(batch: Batch, table: int, resets: int) -> DeviceBatch:
    sequence_stride = 1 if batch.layout == "time_major" else batch.steps
    return DeviceBatch(table, resets, batch.size, batch.steps, sequence_stride, batch.step_stride)


class Sequences:
    """Orders a layer's sequences, longest first, and writes the padding of its results."""

    def __init__(self, device: Device, config: Config) -> None:
        sort = kernel.function(device, "lengths.cu", "sort_sequences", THREADS=_SORT_THREADS)
        fill = kernel.function(device, "fill_padding.cu", "fill_padding", STORED=DTYPES[config.dtype].c_name)
        self._sort = Kernel(sort, f"{BATCH_FIELDS}P", _SORT_THREADS, shared=4 * _SORT_THREADS)
        self._fill = Kernel(fill, f"{BATCH_FIELDS}2P2i", 32 * _FILL_WARPS)
        self._widths = config.output_size, config.directions * config.hidden_size

    def prepare(self, queue: Queue, batch: Batch, resets: int, y: int, cells: int) -> DeviceBatch:
        table, padded = 0, False
        if batch.device_lengths is not None:
            lengths = queue.read("lengths", batch.device_lengths, "float64", alignment=8)
            table, padded = queue.scratch(batch.size * _SEQUENCE_BYTES), True
            blocks = -(-batch.size // _SORT_THREADS)
            self._sort.launch(queue.stream, blocks, *describe(batch, table, 0), lengths)
        elif batch.lengths is not None:
            order = (-batch.lengths).argsort(kind="stable")
            rows = np.zeros((batch.size, _SEQUENCE_BYTES // 4), np.int32)
            rows[:, 0], rows[:, 1], rows[:, 2] = batch.starts[order], batch.lengths[order], order
            table, padded = queue.upload(rows), batch.layout != "ragged" and rows[-1, 1] < batch.steps
        described = describe(batch, table, resets)
        if padded:
            self._fill.launch(queue.stream, -(-batch.rows // _FILL_WARPS), *described, y, cells, *self._widths)
        return described
