"""pad and unpad on device arrays. Arguments come checked from rnnkit/padding.py."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnkit.arrays import Array, Indices
from rnnkit.batch import Batch
from rnnkit.cuda import dtypes, kernel
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.queue import Queue, queue_for

_THREADS = 256
_FEW = 32  # sequences: up to this many, a tile takes more steps instead
_TILED_BELOW, _FEW_TILED_BELOW = 128, 32  # bytes in a time-major row
_TILE_BYTES, _SECTOR_BYTES, _MOST_LINES = 16384, 32, 256


def pad(data: Array, offsets: Indices, batch: Batch, fill: NDArray[Any], norm_by_times: bool) -> Array:
    """data [rows, ...], cut at `offsets`, laid out as `batch`. fill is a scalar or one step, of any dtype."""
    dtype, step = dtypes.name_of("x", data.dtype), tuple(data.shape[1:])
    lead = (batch.steps, batch.size) if batch.layout == "time_major" else (batch.size, batch.steps)
    with queue_for(data) as queue:
        source = queue.read("x", data, dtype, alignment=DTYPES[dtype].size)
        padded, target = queue.empty(lead + step, dtype)
        _move(queue, source, target, offsets, batch, math.prod(step), dtype, dtypes.encode(fill, dtype), norm_by_times)
        return padded


def unpad(padded: Array, offsets: Indices, batch: Batch, norm_by_times: bool) -> Array:
    """The rows of `padded`, laid out as `batch`, that are not padding: [offsets[-1], ...]."""
    dtype, step = dtypes.name_of("padded", padded.dtype), tuple(padded.shape[2:])
    with queue_for(padded) as queue:
        source = queue.read("padded", padded, dtype, alignment=DTYPES[dtype].size)
        data, target = queue.empty((int(offsets[-1]), *step), dtype)
        _move(queue, target, source, offsets, batch, math.prod(step), dtype, None, norm_by_times)
        return data


class Variant(NamedTuple):
    """One compiled form of the kernels of cuda_src/padding.cuh."""

    pad: bool
    time_major: bool
    word: int  # bytes
    index_size: int
    normed: str | None  # the dtype to divide in
    tiled_width: int  # words in a row; 0 for the direct kernel, which takes any
    few_sequences: bool = False

    @property
    def unroll(self) -> int:
        """Words that a thread of the direct kernel moves."""
        return 4 if self.word == 16 else 8 if self.time_major else max(8, 64 // self.word)

    @property
    def tile(self) -> tuple[int, int]:
        """Source and target lines of the tiled kernel: about square, with whole sectors written if it can."""
        row = self.tiled_width * self.word
        rows = _TILE_BYTES // row
        targets = 1 << rows.bit_length() // 2
        unit = _SECTOR_BYTES // math.gcd(row, _SECTOR_BYTES)
        sources = rows // targets // unit * unit or rows // targets
        if self.few_sequences and (sources if self.pad else targets) > _FEW:
            steps = min(_MOST_LINES, rows // _FEW)
            return (_FEW, steps) if self.pad else (steps, _FEW)
        return sources, targets

    def blocks(self, batch: Batch, width: int) -> int:
        if self.tiled_width:
            sequences, steps = self.tile if self.pad else self.tile[::-1]
            return _parts(batch.size, sequences) * _parts(batch.steps, steps)
        if not self.time_major:
            return _parts(batch.rows * width, _THREADS * self.unroll)
        unrolled, other = (batch.steps, batch.size) if self.pad else (batch.size, batch.steps)
        return _parts(_parts(unrolled, self.unroll) * other * width, _THREADS)

    @property
    def defines(self) -> dict[str, object]:
        defines: dict[str, object] = {"PAD": self.pad, "TIME_MAJOR": self.time_major, "WORD": self.word}
        defines |= {"INDEX": DTYPES[f"uint{8 * self.index_size}"].c_name, "THREADS": _THREADS}
        if self.normed:
            defines["NORMED"] = DTYPES[self.normed].c_name
        if self.tiled_width:
            return defines | {"WIDTH": self.tiled_width, "SOURCE_LINES": self.tile[0], "TARGET_LINES": self.tile[1]}
        return defines | {"UNROLL": self.unroll}


def _move(
    queue: Queue,
    ragged: int,
    padded: int,
    offsets: Indices,
    batch: Batch,
    elements: int,
    dtype: str,
    fill: NDArray[Any] | None,
    norm_by_times: bool,
) -> None:
    """With `fill`, from ragged to padded; without, back. A row has `elements` elements."""
    row_bytes = elements * DTYPES[dtype].size
    if batch.rows * row_bytes == 0:
        return
    word = kernel.word_size(ragged, padded, row_bytes)
    width, time_major = row_bytes // word, batch.layout == "time_major" and batch.size > 1
    index_size = 4 if batch.rows * width < 2**31 else 8
    few = batch.size <= _FEW
    tiled = time_major and row_bytes < (_FEW_TILED_BELOW if few else _TILED_BELOW)
    normed = dtype if norm_by_times else None
    variant = Variant(fill is not None, time_major, word, index_size, normed, width if tiled else 0, tiled and few)
    step, scalar = 0, b""
    if fill is not None and fill.ndim:
        step = queue.upload(fill)
    elif fill is not None:
        scalar = fill.tobytes() * 16  # cut to the widest word when it is packed
    table = queue.upload(np.ascontiguousarray(offsets, f"u{index_size}"))
    largest, inner = 2 ** (8 * index_size) - 1, batch.size if time_major and variant.pad else batch.steps
    fields = (ragged, padded, table, step, scalar, batch.size, batch.steps, width, largest // inner, largest // width)
    _kernel(queue.device, variant).launch(queue.stream, variant.blocks(batch, width), *fields)


def _parts(total: int, each: int) -> int:
    return -(-total // each)


@functools.cache
def _kernel(device: Device, variant: Variant) -> Kernel:
    name = "tiled" if variant.tiled_width else "direct"
    function = kernel.function(device, f"padding_{name}.cu", name, **variant.defines)
    return Kernel(function, "PPPP16s5Q", _THREADS)
