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

THREADS = 256
UNROLL = {1: 32, 2: 16, 4: 8, 8: 8, 16: 4}  # words that a thread moves, by their size
TILED_BELOW = 32  # bytes in a row
TILE_WORDS = 16  # per thread
TILE_BYTES = 16384
SKEW = (-1, 0)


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
    """One compiled form of cuda_src/padding.cu."""

    pad: bool
    time_major: bool
    word: int  # bytes
    index_size: int
    normed: str | None  # the dtype to divide in
    tiled_width: int  # words in a row; 0 for the direct kernel, which takes any

    @property
    def tile(self) -> tuple[int, int]:
        """Sequences and steps: powers of two."""
        rows = min(TILE_BYTES // self.word, TILE_WORDS * THREADS) // self.tiled_width
        doublings = rows.bit_length() - 1
        across = doublings // 2 + SKEW[self.pad]
        return 1 << across, 1 << doublings - across

    @property
    def defines(self) -> dict[str, object]:
        defines: dict[str, object] = {"PAD": self.pad, "TIME_MAJOR": self.time_major, "WORD": self.word}
        defines |= {"INDEX": DTYPES[f"uint{8 * self.index_size}"].c_name, "THREADS": THREADS}
        if self.normed:
            defines["NORMED"] = DTYPES[self.normed].c_name
        if self.tiled_width:
            return defines | {"WIDTH": self.tiled_width, "TILE_SEQUENCES": self.tile[0], "TILE_STEPS": self.tile[1]}
        return defines | {"UNROLL": UNROLL[self.word]}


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
    index = 4 if batch.rows * width < 2**31 else 8
    tiled = time_major and row_bytes < TILED_BELOW
    normed = dtype if norm_by_times else None
    variant = Variant(fill is not None, time_major, word, index, normed, width * tiled)
    if tiled:
        sequences, steps = variant.tile
        blocks = -(-batch.size // sequences) * -(-batch.steps // steps)
    elif time_major:
        blocks = -(-(-(-batch.steps // UNROLL[word]) * batch.size * width) // THREADS)
    else:
        blocks = -(-batch.rows * width // (THREADS * UNROLL[word]))
    step, scalar = (0, b"") if fill is None else (queue.upload(fill), b"") if fill.ndim else (0, fill.tobytes() * 16)
    largest = 2 ** (8 * index) - 1
    _kernel(queue.device, variant).launch(
        *(queue.stream, blocks, ragged, padded, queue.upload(np.ascontiguousarray(offsets, f"u{index}")), step, scalar),
        *(batch.size, batch.steps, width, largest // (batch.size if time_major else batch.steps), largest // width),
    )


@functools.cache
def _kernel(device: Device, variant: Variant) -> Kernel:
    function = kernel.function(device, "padding.cu", "tiled" if variant.tiled_width else "direct", **variant.defines)
    return Kernel(function, "PPPP16s5Q", THREADS)
