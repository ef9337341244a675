"""A layer's input times its input weights, for all steps and directions at once. The context must be current."""

import functools
from typing import NamedTuple

from rnnkit.cuda import cublas, dtypes, kernel, products
from rnnkit.cuda.device import Device
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.memory import aligned, ceil
from rnnkit.cuda.parameters import FIELD_COUNT, INPUT
from rnnkit.cuda.products import Division, Products, Sizes
from rnnkit.cuda.script import Stream
from rnnkit.network import Config, Network

ALIGNMENT = 8  # elements: rows that are multiples of this get cuBLAS's fastest kernels

_THREADS, _WEIGHT_THREADS = 256, 1024
# Microseconds: for a launch that prepares an operand, and for each element of a call's weights that passes through it.
_LAUNCH, _WEIGHT = 3, 4e-6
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


class Weights(NamedTuple):
    """In the forms that a method needs. The others are 0."""

    stages: list[int]  # as from Places.of_layer
    arranged: int
    split: int


class Method(NamedTuple):
    """For up to some number of rows."""

    division: Division | None  # of rnnkit's own product, which reads the weights in place; None for cuBLAS
    splits: bool = False


class InputProduct:
    """Large float32 products go to cuBLAS as one float16 product of three times the depth.

    The rows become [low, high, high] and the weights [high, low, high]. Each column of the weights is scaled by
    itself, and the rows' columns the other way, so that features of very different sizes all keep their accuracy.
    """

    def __init__(self, device: Device, network: Network, layer: int) -> None:
        """Arranged, the weights are [pitch, padded_depth]. Rows that pad them hold anything, as do their results."""
        self._config = config = network.config
        self._device, self._live, self._item_size = device, network.weights is None, dtypes.DTYPES[config.dtype].size
        self._blocks: list[tuple[int, int, int]] = []  # of weights: each one's field, first column and gates
        self._width = 0
        for index, stage in enumerate(network.layout * config.directions):
            if stage.input:
                self._blocks.append((index * FIELD_COUNT + INPUT, self._width, stage.input.size))
                self._width += stage.input.size * config.hidden_size
        self.depth, self.pitch = config.layer_input_size(layer), aligned(self._width, ALIGNMENT)
        self._handle = cublas.handle(device)
        self._multiply = self._handle.multiply(config.dtype, config.dtype, config.tf32)
        able = device.capability >= products.LEAST_CAPABILITY
        self._own = Products(device, config.dtype, (False, False)) if able else None
        self._methods: dict[int, Method] = {}
        self._part_depth = aligned(self.depth, ALIGNMENT)
        self.padded_depth = _padded_depth(config, self.depth)
        self._pad_rows = _padding_kernel(device) if self.padded_depth > self.depth else None
        self._scales_bytes = aligned(4 * self._part_depth)
        self.weights_bytes = self.pitch * self.padded_depth * self._item_size
        self.split_bytes = self._scales_bytes + self.pitch * 3 * self._part_depth * 2
        self.may_split = _may_split(config, self.depth)
        if self.may_split:
            self._multiply_parts = self._handle.multiply("float16", "float32")
            self._split_rows, self._split_weights = _split_kernel(device), _weights_kernel(device)

    def split(self, stream: Stream, weights: int, target: int) -> None:
        """Write `split_bytes`: the columns' scales, and then the weights' parts."""
        sizes = (self._width, self.depth, self._part_depth // 4)
        self._split_weights.launch(stream, self._part_depth // 8, weights, target, target + self._scales_bytes, *sizes)

    def method(self, rows: int) -> Method:
        rows = products.rounded_up(rows)
        if rows not in self._methods:
            self._methods[rows] = self._quickest(rows)
        return self._methods[rows]

    def _quickest(self, rows: int) -> Method:
        config, depth = self._config, self.depth
        times = library_methods(config, self._live, rows, self.pitch, depth)
        if self._own:
            shapes = tuple((rows, gates * config.hidden_size) for _, _, gates in self._blocks)
            division = products.divide(self._device, config.dtype, Sizes(shapes, depth))
            times[Method(division)] = division.microseconds
        return min(times, key=times.__getitem__)

    def parts_bytes(self, rows: int) -> int:
        method = self.method(rows)
        copies = 3 if method.splits else bool(self._pad_rows and not method.division)
        return rows * copies * self._part_depth * 2

    def run(self, stream: Stream, method: Method, x: int, rows: int, weights: Weights, room: Room) -> int:
        """Queue the product. Returns the scales by which its rows are still to be multiplied, or 0 for none."""
        width, depth, units = self.pitch, self.depth, self._config.hidden_size
        if method.splits:
            self._run_split(stream, x, rows, weights.split, room)
            return room.row_scales
        if method.division and self._own:
            stages, results, size = weights.stages, room.results, self._item_size
            jobs = [
                (x, stages[field], 0, results + column * size, depth, width, rows, gates * units, gates)
                for field, column, gates in self._blocks
            ]
            self._own.run(stream, method.division, jobs, depth, depth)
        else:
            if self._pad_rows:
                vectors = self.padded_depth // ALIGNMENT
                self._pad_rows.launch(stream, ceil(rows * vectors, _THREADS), x, room.parts, rows, depth, vectors)
                x, depth = room.parts, self.padded_depth
            sizes = (rows, width, depth, depth, depth, width)
            self._multiply(stream, room.workspace, x, weights.arranged, room.results, *sizes)
        return 0

    def _run_split(self, stream: Stream, x: int, rows: int, split_weights: int, room: Room) -> None:
        workspace, results, row_scales, parts = room
        width, quads, pitch = self.pitch, self._part_depth // 4, 3 * self._part_depth
        lanes = min(32, 1 << (quads - 1).bit_length())
        blocks = ceil(rows * lanes, _THREADS)
        scales, weight_parts = split_weights, split_weights + self._scales_bytes
        self._split_rows.launch(stream, blocks, x, scales, parts, row_scales, rows, self.depth, quads, lanes)
        start = 0
        for end in _ends_of_sums(self._part_depth):
            x_part, weights = parts + 2 * start, weight_parts + 2 * start
            self._multiply_parts(
                stream, workspace, x_part, weights, results, rows, width, end - start, pitch, pitch, width, start > 0
            )
            start = end


def library_methods(config: Config, live: bool, rows: int, width: int, depth: int) -> dict[Method, float]:
    """The microseconds of each that goes through cuBLAS. `live` weights are prepared in every call."""
    preparing, padded = (_LAUNCH + _WEIGHT * width * depth) * live, _padded_depth(config, depth)
    padding = (_LAUNCH + 4 * rows * depth / cublas.BYTES_IN_MICROSECOND) * (padded > depth)
    times = {
        Method(None): preparing + padding + cublas.microseconds(config.dtype, config.tf32, rows, width, depth, padded)
    }
    if _may_split(config, depth):
        ends = _ends_of_sums(aligned(depth, ALIGNMENT))
        each = cublas.microseconds("float16", False, rows, width, ends[-1] // len(ends), 0)
        moved = rows * (10 * depth + 6 * width * len(ends) - 4 * width) / cublas.BYTES_IN_MICROSECOND
        times[Method(None, splits=True)] = 3 * preparing + _LAUNCH + len(ends) * each + moved
    return times


def _may_split(config: Config, depth: int) -> bool:
    return config.dtype == "float32" and not config.tf32 and depth >= _LEAST_SPLIT_DEPTH


def _padded_depth(config: Config, depth: int) -> int:
    return aligned(depth, ALIGNMENT) if dtypes.DTYPES[config.dtype].size == 2 else depth


@functools.cache
def _ends_of_sums(part_depth: int) -> list[int]:
    """The first sum takes the two small products too: they come first, while there is little to truncate."""
    count = ceil(part_depth, _DEEPEST_SPLIT_SUM)
    return [2 * part_depth + aligned(part_depth * (i + 1) // count, ALIGNMENT) for i in range(count)]


@functools.cache
def _split_kernel(device: Device) -> Kernel:
    return Kernel(kernel.function(device, "split_rows.cu", "split_rows"), "4P4i", _THREADS)


@functools.cache
def _padding_kernel(device: Device) -> Kernel:
    return Kernel(kernel.function(device, "pad_rows.cu", "pad_rows"), "2P3i", _THREADS)


@functools.cache
def _weights_kernel(device: Device) -> Kernel:
    function = kernel.function(device, "split_weights.cu", "split_weights", THREADS=_WEIGHT_THREADS)
    return Kernel(function, "3P3i", _WEIGHT_THREADS, shared=8 * _WEIGHT_THREADS // 32)
