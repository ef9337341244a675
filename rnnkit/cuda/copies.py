"""Copies to and within device memory, queued on a stream. The device's context must be current."""

import functools
import math
from typing import Any, NamedTuple

from rnnkit._native.launch import PARAMETER_LIMIT, Notes
from rnnkit.cuda import kernel
from rnnkit.cuda.device import Device, is_capturing
from rnnkit.cuda.driver import cu
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.script import Stream

_THREADS = 256
LITERAL_BYTES = PARAMETER_LIMIT - 16


class View(NamedTuple):
    """Where the elements of any library's device array lie."""

    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in elements; None for C order
    dtype: str

    def runs(self) -> list[tuple[int, int]]:
        """(length, stride) of each axis, with neighbours merged where they are contiguous."""
        if self.strides is None:
            return [(math.prod(self.shape), 1)]
        runs: list[tuple[int, int]] = []
        for length, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == length * stride:
                runs[-1] = (runs[-1][0] * length, stride)
            elif length != 1:
                runs.append((length, stride))
        return runs or [(1, 1)]

    @property
    def dense(self) -> bool:
        return self.strides is None or [stride for _, stride in self.runs()] == [1]


def copy(device: Device, stream: Stream, source: View, target: int, dtype: str) -> None:
    """Write the elements of `source` to `target`, in C order and as `dtype`."""
    count, size = math.prod(source.shape), DTYPES[dtype].size
    if count == 0:
        return
    if source.dtype == dtype and source.dense:
        fill(stream, target, source.pointer, count * size)
        return
    types = [f"Words<{size}>::Type"] * 2 if source.dtype == dtype else [DTYPES[d].c_name for d in (source.dtype, dtype)]
    if None in types:
        raise TypeError(f"dtype: expected real types to convert between, got {source.dtype} and {dtype}")
    lengths, strides = zip(*source.runs(), strict=True)
    launch = _copy_kernel(device, *types, len(lengths)).launch
    launch(stream, -(-count // _THREADS), source.pointer, target, count, *lengths, *strides)


def fill(stream: Stream, target: int, source: int, size: int) -> None:
    """Copy `size` bytes, or write zeros if there is no source."""
    if not size:
        return
    if isinstance(stream, Notes):
        stream.add(fill, target, source, size)
    elif source:
        cu.cuMemcpyDtoDAsync(target, source, size, stream)
    else:
        cu.cuMemsetD8Async(target, 0, size, stream)


def upload(device: Device, stream: Stream, source: Any, target: int) -> None:
    """Copy bytes or a dense host array, which may change or go as soon as it is on a stream."""
    data = memoryview(source)
    if isinstance(stream, Notes) and data.nbytes > LITERAL_BYTES:
        stream.add(functools.partial(upload, device), source, target)
    elif isinstance(stream, Notes) or is_capturing(stream):  # a kernel joins the graph of those after it
        whole = data.tobytes()
        for start in range(0, len(whole), LITERAL_BYTES):
            part = whole[start : start + LITERAL_BYTES]
            _literal_kernel(device).launch(stream, 1, target + start, len(part), part)
    elif data.nbytes:
        cu.cuMemcpyHtoDAsync(target, data, data.nbytes, stream)


class RowPadder:
    """Copies rows of 16-bit numbers, and fills each up with zeros to a multiple of 16 bytes."""

    def __init__(self, device: Device) -> None:
        self._pad, self._unpad = (
            Kernel(kernel.function(device, "pad_rows.cu", name), "2Pq3i", _THREADS).launch
            for name in ("pad_rows", "unpad_rows")
        )

    def run(self, stream: Stream, source: int, target: int, rows: int, width: int, pitch: int, size: int) -> None:
        """From rows `pitch` apart. Rows of zeros follow, up to `size` bytes."""
        self._pad(stream, -(-size // (16 * _THREADS)), source, target, size // 16, rows, width, pitch)

    def undo(self, stream: Stream, padded: int, target: int, rows: int, width: int) -> None:
        """To dense rows."""
        vectors = rows * -(-width // 8)
        self._unpad(stream, -(-vectors // _THREADS), target, padded, vectors, rows, width, width)


@functools.cache
def _copy_kernel(device: Device, source: str, target: str, rank: int) -> Kernel:
    function = kernel.function(device, "copy.cu", "copy", SOURCE=source, TARGET=target, RANK=rank)
    return Kernel(function, f"PPq{2 * rank}q", _THREADS)


@functools.cache
def _literal_kernel(device: Device) -> Kernel:
    function = kernel.function(device, "literal.cu", "literal", CAPACITY=LITERAL_BYTES)
    return Kernel(function, f"Pi{LITERAL_BYTES}s", _THREADS)
