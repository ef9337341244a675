"""One stage's product for one step of the "blas" backend, in every direction. The context must be current."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from rnnkit.batch import Batch
from rnnkit.cuda import copies, cublas, few_rows, memory, products, split
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.few_rows import FewRows
from rnnkit.cuda.macros import arithmetic_dtype
from rnnkit.cuda.parameters import Shape
from rnnkit.cuda.products import Division, Products, Sizes
from rnnkit.cuda.script import Stream
from rnnkit.cuda.split import Room, SplitProduct
from rnnkit.network import Config


class Method(NamedTuple):
    microseconds: float
    division: Division | None = None  # of rnnkit's tiles; None for cuBLAS, or for few rows
    splits: bool = False
    few_rows: bool = False


class Total(NamedTuple):
    """For all steps of a batch."""

    microseconds: float
    prepares: bool  # the weights: split forwards, and backwards transposed for few rows


class Costs(NamedTuple):
    device: Device
    dtype: str
    tf32: bool
    directions: int
    shape: Shape
    backwards: bool

    @classmethod
    def of(cls, device: Device, config: Config, shape: Shape, backwards: bool = False) -> "Costs":
        return cls(device, config.dtype, config.tf32, config.directions, shape, backwards)

    @property
    def sizes(self) -> tuple[int, int]:
        """The product's width and depth."""
        columns = self.shape.gates * self.shape.units
        return (self.shape.depth, columns) if self.backwards else (columns, self.shape.depth)

    @property
    def padded_sizes(self) -> tuple[int, int]:
        """Those that cuBLAS is given: padded pitches alone do not get its quick kernels."""
        width, depth = self.sizes
        return cublas.padded(self.dtype, width), cublas.padded(self.dtype, depth)

    def of_batch(self, batch: Batch) -> Total:
        rows = products.rounded_up(batch.mean_running)
        plain, any_way = (batch.steps * _quickest(self, rows, prepared).microseconds for prepared in (False, True))
        preparing = few_rows.transposing_microseconds if self.backwards else split.weights_microseconds
        any_way += self.directions * preparing(*self.sizes)
        return Total(min(plain, any_way), prepares=any_way < plain)


class RecurrentProduct:
    """Operands [directions, size, depth] give results [directions, size, width], of which some first rows count.

    Their rows are padded as in cuda_src/gates.cuh, and the weights as by blas.Stacked.
    """

    def __init__(self, device: Device, config: Config, shape: Shape, backwards: bool) -> None:
        real, self._costs = arithmetic_dtype(config), Costs.of(device, config, shape, backwards)
        width, depth = self._costs.sizes
        self._pitches = (
            cublas.padded(config.dtype, depth),
            cublas.padded(config.dtype, shape.depth),
            memory.aligned(width, cublas.ALIGNMENT),
        )
        self._item_size, self._real_size = DTYPES[config.dtype].size, DTYPES[real].size
        self._multiply = cublas.handle(device).multiply(config.dtype, real, config.tf32, (False, not backwards))
        able = device.capability >= products.LEAST_CAPABILITY
        self._own = Products(device, config.dtype, (False, backwards)) if able else None
        may_split = not backwards and split.serves(config.dtype, config.tf32, depth)
        self._split = SplitProduct(device, width, depth) if may_split else None
        may_be_few = few_rows.serves(config.dtype)
        self._few_rows = FewRows(device, config.dtype, config.directions, width, depth) if may_be_few else None

    def room_bytes(self, batch: Batch) -> int:
        """For the weights' parts, the rows' scales and their parts, or for transposed weights. 0 where neither pays."""
        costs = self._costs
        if not costs.of_batch(batch).prepares:
            return 0
        if self._split:
            return self._room(self._split, batch.size)[-1]
        return costs.directions * math.prod(costs.sizes) * self._item_size

    def prepare(self, stream: Stream, weights: int, room: int) -> None:
        (device, dtype, _, directions, *_), (width, depth) = self._costs, self._costs.sizes
        if room and self._split:
            for i in range(directions):
                self._split.split(stream, weights + i * 4 * width * depth, room + i * self._split.weights_bytes)
        elif room:
            transposed = copies.View(weights, (directions, width, depth), (width * depth, 1, width), dtype)
            copies.copy(device, stream, transposed, room, dtype)

    def launcher(
        self, stream: Stream, workspace: int, operands: int, weights: int, results: int, size: int, room: int, rows: int
    ) -> tuple[Callable[[], None], int]:
        """What queues it, and the scales [directions, size] by which the results are still to be multiplied, or 0."""
        costs, (width, depth) = self._costs, self._costs.sizes
        directions, (left_pitch, right_pitch, pitch) = range(costs.directions), self._pitches
        left, target = self._item_size * size * left_pitch, self._real_size * size * pitch
        right = self._item_size * math.prod(costs.padded_sizes)
        _, division, splits, are_few = _quickest(costs, products.rounded_up(rows), room > 0)
        if are_few and self._few_rows:
            weights = room if costs.backwards else weights
            return self._few_rows.launcher(stream, operands, weights, results, rows, size, pitch), 0
        if splits and (product := self._split):
            _, scales, parts, _ = (room + start for start in self._room(product, size))

            def in_parts() -> None:
                for i in directions:
                    own = Room(workspace, results + i * target, scales + i * 4 * size, parts)
                    product.run(stream, operands + i * left, rows, room + i * product.weights_bytes, own)

            return in_parts, scales
        if division and self._own:
            jobs = [
                (operands + i * left, weights + i * right, 0, results + i * target, right_pitch, pitch, rows, width, 1)
                for i in directions
            ]
            return self._own.launcher(stream, division, jobs, depth, left_pitch, rounds=False), 0
        sizes = (rows, *costs.padded_sizes, left_pitch, right_pitch, pitch, False, costs.directions, size)
        return functools.partial(self._multiply, stream, workspace, operands, weights, results, *sizes), 0

    def _room(self, product: SplitProduct, size: int) -> list[int]:
        directions = self._costs.directions
        return memory.lay_out(directions * product.weights_bytes, directions * 4 * size, product.parts_bytes(size))


@functools.lru_cache(4096)
def _quickest(costs: Costs, rows: int, prepared: bool) -> Method:
    (device, dtype, tf32, directions, *_), (width, depth) = costs, costs.sizes
    own = products.divide(device, dtype, Sizes(((rows, width),) * directions, depth))
    library = cublas.microseconds(dtype, tf32, rows, width * directions, depth, math.gcd(*costs.padded_sizes))
    methods = [Method(own.microseconds, own), Method(library)]
    if prepared and not costs.backwards:
        methods.append(Method(directions * split.microseconds(dtype, tf32, rows, width, depth), splits=True))
    if prepared or not costs.backwards:
        methods.append(Method(few_rows.microseconds(device, dtype, rows, directions * width * depth), few_rows=True))
    return min(methods, key=lambda method: method.microseconds)
