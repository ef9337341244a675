"""Large float32 products, which go to cuBLAS as float16 ones of three times the depth. The context must be current.

The rows become [low, high, high] and the weights [high, low, high]. Each column of the weights is scaled by itself,
and the rows' columns the other way, so that features of very different sizes all keep their accuracy.
"""

import functools
import math
from typing import NamedTuple

from rnnkit.cuda import cublas, kernel
from rnnkit.cuda.cublas import ALIGNMENT
from rnnkit.cuda.device import Device
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.memory import aligned, ceil
from rnnkit.cuda.script import Stream

_THREADS, _WEIGHT_THREADS = 256, 1024
_LEAST_DEPTH = 16  # with less, writing the results takes longer than plain float32 arithmetic
# Tensor cores truncate as they add, so the error grows with the depth of one product. Deeper sums are cut into
# several products, which cuBLAS adds up with proper rounding.
_DEEPEST_SUM = 512
_LAUNCH, _WEIGHT, _WEIGHT_ROW = 3, 12e-6, 4e-3  # microseconds, as measured on Hopper


class Room(NamedTuple):
    """Where a product may write."""

    workspace: int  # cublas.WORKSPACE_BYTES
    results: int  # [rows, pitch]
    row_scales: int  # [rows] of float32
    parts: int  # `parts_bytes(rows)`


class SplitProduct:
    """With weights [width, depth]. The results' `pitch` is padded with anything."""

    def __init__(self, device: Device, width: int, depth: int) -> None:
        self._width, self._depth, self._part_depth = width, depth, aligned(depth, ALIGNMENT)
        self.pitch, self._scales_bytes = aligned(width, ALIGNMENT), aligned(4 * self._part_depth)
        self.weights_bytes = aligned(self._scales_bytes + self.parts_bytes(self.pitch))
        self._multiply = cublas.handle(device).multiply("float16", "float32")
        self._split_rows, self._split_weights = _kernels(device)

    def parts_bytes(self, rows: int) -> int:
        return rows * 3 * self._part_depth * 2

    def split(self, stream: Stream, weights: int, target: int) -> None:
        """Write `weights_bytes`: the columns' scales, and then the weights' parts."""
        sizes = (self._width, self._depth, self._part_depth // 4)
        self._split_weights.launch(stream, self._part_depth // 8, weights, target, target + self._scales_bytes, *sizes)

    def run(self, stream: Stream, x: int, rows: int, split_weights: int, room: Room) -> None:
        """The results are still to be multiplied by their rows' scales."""
        workspace, results, row_scales, parts = room
        width, quads, pitch = self.pitch, self._part_depth // 4, 3 * self._part_depth
        lanes = min(32, 1 << (quads - 1).bit_length())
        blocks = ceil(rows * lanes, _THREADS)
        scales, weight_parts = split_weights, split_weights + self._scales_bytes
        self._split_rows.launch(stream, blocks, x, scales, parts, row_scales, rows, self._depth, quads, lanes)
        start = 0
        for end in _ends_of_sums(self._part_depth):
            sizes = (rows, width, end - start, pitch, pitch, width)
            self._multiply(stream, workspace, parts + 2 * start, weight_parts + 2 * start, results, *sizes, start > 0)
            start = end


def serves(dtype: str, tf32: bool, depth: int) -> bool:
    return dtype == "float32" and not tf32 and depth >= _LEAST_DEPTH


def microseconds(dtype: str, tf32: bool, rows: int, width: int, depth: int) -> float:
    """An estimate for `run`, which is infinite where it does not serve."""
    if not serves(dtype, tf32, depth):
        return math.inf
    ends = _ends_of_sums(aligned(depth, ALIGNMENT))
    each = cublas.microseconds("float16", False, rows, width, ends[-1] // len(ends), 0)
    moved = rows * (10 * depth + 2 * width * len(ends))  # beyond what that counts
    return _LAUNCH + len(ends) * each + moved / cublas.BYTES_IN_MICROSECOND


def weights_microseconds(width: int, depth: int) -> float:
    """Likewise for `split`."""
    return _LAUNCH + width * max(_WEIGHT * depth, _WEIGHT_ROW)


@functools.cache
def _ends_of_sums(part_depth: int) -> list[int]:
    """The first sum takes the two small products too: they come first, while there is little to truncate."""
    count = ceil(part_depth, _DEEPEST_SUM)
    return [2 * part_depth + aligned(part_depth * (i + 1) // count, ALIGNMENT) for i in range(count)]


@functools.cache
def _kernels(device: Device) -> tuple[Kernel, Kernel]:
    rows = Kernel(kernel.function(device, "split_rows.cu", "split_rows"), "4P4i", _THREADS)
    weights = kernel.function(device, "split_weights.cu", "split_weights", THREADS=_WEIGHT_THREADS)
    return rows, Kernel(weights, "3P3i", _WEIGHT_THREADS, shared=8 * _WEIGHT_THREADS // 32)
