"""A layer's input times its input weights, for all steps and directions at once. The context must be current."""

import functools
from typing import NamedTuple

from rnnkit.cuda import cublas, dtypes, kernel
from rnnkit.cuda.device import Device
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.memory import aligned

ALIGNMENT = 8  # elements: rows that are multiples of this get cuBLAS's fastest kernels

_THREADS, _WEIGHT_THREADS = 256, 1024
_MOST_DIRECT_WORK = 2**22  # multiplications; with no more, a plain kernel is done before cuBLAS has chosen one
# Multiplications. With fewer, plain float32 is done before the rows could be split, or the rows and a call's weights.
_LEAST_SPLIT_WORK, _LEAST_LIVE_SPLIT_WORK = 10**8, 3 * 10**8
_LEAST_SPLIT_DEPTH = 16  # with less, writing the results takes longer than plain float32 arithmetic
# Tensor cores truncate as they add, so the error grows with the depth of one product. Deeper sums are cut into
# several products, which cuBLAS adds up with proper rounding.
_DEEPEST_SPLIT_SUM = 512


class Room(NamedTuple):
    """Where a product may write."""

    workspace: int  # cublas.WORKSPACE_BYTES
    results: int  # [rows, pitch] in the layer's dtype
    row_scales: int  # [rows] of float32
    parts: int  # `parts_bytes(rows)`


class InputProduct:
    """Large float32 products run on tensor cores, as one float16 product of three times the depth.

    The rows become [low, high, high] and the weights [high, low, high]. Each column of the weights is scaled by
    itself, and the rows' columns the other way, so that features of very different sizes all keep their accuracy.
    """

    def __init__(self, device: Device, width: int, depth: int, dtype: str, tf32: bool, live: bool) -> None:
        """The weights are [pitch, depth]. Rows beyond `width` may hold anything, and so will their results."""
        self.depth, self.pitch, self._width = depth, aligned(width, ALIGNMENT), width
        self._least_split_work = _LEAST_LIVE_SPLIT_WORK if live else _LEAST_SPLIT_WORK
        self._handle = cublas.handle(device)
        self._multiply = self._handle.multiply(dtype, dtype, tf32)
        self._dot_products = _dot_kernel(device, dtype)
        self._part_depth = aligned(depth, ALIGNMENT)
        self._scales_bytes = aligned(4 * self._part_depth)
        self.weights_bytes = self.pitch * depth * dtypes.DTYPES[dtype].size
        self.split_bytes = self._scales_bytes + self.pitch * 3 * self._part_depth * 2
        self.may_split = dtype == "float32" and not tf32 and depth >= _LEAST_SPLIT_DEPTH
        if self.may_split:
            self._multiply_parts = self._handle.multiply("float16", "float32")
            self._split_rows, self._split_weights = _split_kernel(device), _weights_kernel(device)

    def split(self, stream: int, weights: int, target: int) -> None:
        """Write `split_bytes`: the columns' scales, and then the weights' parts."""
        sizes = (self._width, self.depth, self._part_depth // 4)
        self._split_weights.launch(stream, self._part_depth // 8, weights, target, target + self._scales_bytes, *sizes)

    def splits(self, rows: int) -> bool:
        return self.may_split and rows * self.pitch * self.depth >= self._least_split_work

    def parts_bytes(self, rows: int) -> int:
        return rows * 3 * self._part_depth * 2 if self.splits(rows) else 0

    def run(self, stream: int, x: int, rows: int, weights: int, split_weights: int, room: Room) -> int:
        """Queue the product. Returns the scales by which its rows are still to be multiplied, or 0 for none."""
        workspace, results, row_scales, parts = room
        width, depth = self.pitch, self.depth
        if rows * width * max(depth, 128) <= _MOST_DIRECT_WORK:  # a warp takes as long for a short sum
            self._dot_products.launch(stream, (32 * width // _THREADS, rows, 1), x, weights, results, width, depth)
            return 0
        if not self.splits(rows):
            self._multiply(stream, workspace, x, weights, results, rows, width, depth, depth, depth, width)
            return 0
        quads, pitch = self._part_depth // 4, 3 * self._part_depth
        lanes = min(32, 1 << (quads - 1).bit_length())
        blocks = -(-rows * lanes // _THREADS)
        scales, weight_parts = split_weights, split_weights + self._scales_bytes
        self._split_rows.launch(stream, blocks, x, scales, parts, row_scales, rows, depth, quads, lanes)
        start = 0
        for end in _ends_of_sums(self._part_depth):
            x_part, weights = parts + 2 * start, weight_parts + 2 * start
            self._multiply_parts(
                stream, workspace, x_part, weights, results, rows, width, end - start, pitch, pitch, width, start > 0
            )
            start = end
        return row_scales


@functools.cache
def _ends_of_sums(part_depth: int) -> list[int]:
    """The first sum takes the two small products too: they come first, while there is little to truncate."""
    count = -(-part_depth // _DEEPEST_SPLIT_SUM)
    return [2 * part_depth + aligned(part_depth * (i + 1) // count, ALIGNMENT) for i in range(count)]


@functools.cache
def _split_kernel(device: Device) -> Kernel:
    return Kernel(kernel.function(device, "split_rows.cu", "split_rows"), "4P4i", _THREADS)


@functools.cache
def _weights_kernel(device: Device) -> Kernel:
    function = kernel.function(device, "split_weights.cu", "split_weights", THREADS=_WEIGHT_THREADS)
    return Kernel(function, "3P3i", _WEIGHT_THREADS, shared=8 * _WEIGHT_THREADS // 32)


@functools.cache
def _dot_kernel(device: Device, dtype: str) -> Kernel:
    function = kernel.function(device, "dot_products.cu", "dot_products", STORED=dtypes.DTYPES[dtype].c_name)
    return Kernel(function, "3P2i", _THREADS)
