"""A batch as the kernels see it (cuda_src/batch.cuh). The device's context must be current."""

from typing import NamedTuple

import numpy as np

from rnnkit.batch import Batch
from rnnkit.cuda import copies, kernel
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.kernel import Kernel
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


class Sequences:
    """The kernels that order a layer's sequences, longest first, and write the padding of its results."""

    def __init__(self, device: Device, config: Config) -> None:
        sort = kernel.function(device, "lengths.cu", "sort_sequences", THREADS=_SORT_THREADS)
        fill = kernel.function(device, "fill_padding.cu", "fill_padding", STORED=DTYPES[config.dtype].c_name)
        self.sort = Kernel(sort, f"{BATCH_FIELDS}P", _SORT_THREADS, shared=4 * _SORT_THREADS)
        self.fill = Kernel(fill, f"{BATCH_FIELDS}2P2i", 32 * _FILL_WARPS)
        self.device, self.widths = device, (config.output_size, config.directions * config.hidden_size)


class Table:
    """The order of one batch's sequences. Each call has its own copy on the device, of `size` bytes."""

    def __init__(self, sequences: Sequences, batch: Batch) -> None:
        self.size = 0 if batch.all_equal else batch.size * _SEQUENCE_BYTES
        self._sequences, self._rows, padded = sequences, b"", batch.device_lengths is not None
        if batch.lengths is not None:
            order = (-batch.lengths).argsort(kind="stable")
            rows = np.zeros((batch.size, _SEQUENCE_BYTES // 4), np.int32)
            rows[:, 0], rows[:, 1], rows[:, 2] = batch.starts[order], batch.lengths[order], order
            self._rows, padded = rows.tobytes(), batch.layout != "ragged" and rows[-1, 1] < batch.steps
        self._fill_blocks = -(-batch.rows // _FILL_WARPS) if padded else 0
        sequence_stride = 1 if batch.layout == "time_major" else batch.steps
        self._bare = DeviceBatch(0, 0, batch.size, batch.steps, sequence_stride, batch.step_stride)

    def write(self, stream: int, table: int, lengths: int, resets: int, y: int, cells: int) -> DeviceBatch:
        """Queue the table, and the padding of the results. `lengths` are those on the device, as float64."""
        if not (self.size or resets):
            return self._bare
        sequences, batch = self._sequences, DeviceBatch(self.size and table, resets, *self._bare[2:])
        if lengths:
            sequences.sort.launch(stream, -(-batch.size // _SORT_THREADS), *batch, lengths)
        elif self._rows:
            copies.upload(sequences.device, stream, self._rows, table)
        if self._fill_blocks:
            sequences.fill.launch(stream, self._fill_blocks, *batch, y, cells, *sequences.widths)
        return batch
