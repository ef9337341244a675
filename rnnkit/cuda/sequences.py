"""A batch as the kernels see it (cuda_src/batch.cuh). The device's context must be current."""

from typing import NamedTuple

import numpy as np

from rnnkit._native.lengths import sequence_table
from rnnkit.batch import Batch
from rnnkit.cuda import copies, kernel
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.script import Stream
from rnnkit.network import Config

BATCH_FIELDS = "3P4i"
ROW_LIMIT = 2**31 - 1

_SEQUENCE_BYTES = 16
_SORT_THREADS = 1024
_FILL_WARPS = 8


class DeviceBatch(NamedTuple):
    table: int
    resets: int
    step_offsets: int
    size: int
    steps: int
    sequence_stride: int
    step_stride: int


class Sequences:
    """The kernels that order a layer's sequences, longest first, and write the padding of its results."""

    def __init__(self, device: Device, config: Config) -> None:
        sort = kernel.function(device, "lengths.cu", "sort_sequences", THREADS=_SORT_THREADS, MAY_BE_PACKED=False)
        fill = kernel.function(
            device, "fill_padding.cu", "fill_padding", STORED=DTYPES[config.dtype].c_name, MAY_BE_PACKED=False
        )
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
            self._rows = sequence_table(batch.starts, batch.lengths, order)
            padded = batch.is_padded and batch.lengths[order[-1]] < batch.steps
        self._step_offsets = 0  # where they start
        if batch.step_offsets is not None:
            self._step_offsets, self._rows = self.size, self._rows + batch.step_offsets.astype(np.int32).tobytes()
            self.size = len(self._rows)
        self._fill_blocks = -(-batch.rows // _FILL_WARPS) if padded else 0
        sequence_stride = 1 if batch.layout == "time_major" else batch.steps
        self._sizes = batch.size, batch.steps, sequence_stride, batch.step_stride

    def at(self, table: int, resets: int) -> DeviceBatch:
        return DeviceBatch(self.size and table, resets, self._step_offsets and table + self._step_offsets, *self._sizes)

    def write(self, stream: Stream, table: int, lengths: int, resets: int, y: int, cells: int) -> DeviceBatch:
        """Queue the table, and the padding of the results. `lengths` are those on the device, as float64."""
        sequences, batch = self._sequences, self.at(table, resets)
        if lengths:
            sequences.sort.launch(stream, -(-batch.size // _SORT_THREADS), *batch, lengths)
        elif self._rows:
            copies.upload(sequences.device, stream, self._rows, table)
        self.fill_padding(stream, batch, y, cells, *sequences.widths)
        return batch

    def fill_padding(
        self, stream: Stream, batch: DeviceBatch, one: int, other: int, width: int, other_width: int
    ) -> None:
        """That of two arrays [rows, width] in the layer's dtype. The other may be 0."""
        if self._fill_blocks:
            self._sequences.fill.launch(stream, self._fill_blocks, *batch, one, other, width, other_width)
