"""Two ways to multiply the deltas: cuBLAS, and rnnkit's own products.

The left operand is the deltas' columns, transposed or not, and a second segment takes the second direction's. `run`
writes the results, or adds them to their targets, and returns the sums that will complete that.
"""

import math
from typing import NamedTuple

from rnnkit.cuda import cublas, products
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.macros import arithmetic_dtype
from rnnkit.cuda.products import Division, Job, Products, Sizes
from rnnkit.cuda.script import Stream
from rnnkit.cuda.training.padded_product import PaddedProduct
from rnnkit.cuda.training.sums import Sum
from rnnkit.network import Config

# Of one result: its columns of the deltas, each segment's right operand [depth, width], their pitch, and the target.
type Operands = tuple[int, int, int, int, int]


class Choice(NamedTuple):
    """It also serves smaller sizes."""

    division: Division | None  # None for cuBLAS
    scratch_bytes: int


class Multiplier:
    def __init__(self, device: Device, config: Config, delta_width: int, transposed: bool) -> None:
        self._config, self._pitch, self._segment_width = config, config.directions * delta_width, delta_width
        self._device, self._item_size, self._real_size = (
            device,
            DTYPES[config.dtype].size,
            DTYPES[arithmetic_dtype(config)].size,
        )
        self._multiply = cublas.handle(device).multiply(config.dtype, config.dtype, config.tf32, (transposed, False))
        self._padded = PaddedProduct(device, config, transposed, self._multiply) if self._item_size == 2 else None
        able = device.capability >= products.LEAST_CAPABILITY
        self._own = Products(device, config.dtype, (transposed, True), cuts=True) if able else None

    def choose(self, sizes: Sizes) -> Choice:
        dtype, tf32 = self._config.dtype, self._config.tf32
        library = sum(cublas.microseconds(dtype, tf32, *each, sizes.depth, 0) for each in sizes.shapes)
        scratch_bytes = 0
        if self._padded:
            library += sum(self._padded.microseconds(*each, sizes.depth) for each in sizes.shapes)
            scratch_bytes = max(self._padded.lay_out(*each, sizes.depth)[-1] for each in sizes.shapes)
        elif any(cublas.is_misaligned(dtype, tf32, width) for _, width in sizes.shapes):
            library = math.inf  # it may then leave a long sum to one block, and take a hundred times as long
        division = products.divide(self._device, dtype, sizes, cuts=True)
        if self._own is None or division.microseconds > sizes.segments * library:
            return Choice(None, scratch_bytes)
        return Choice(division, self._real_size * division.most_parts * sizes.elements * (division.most_parts > 1))

    def run(
        self,
        stream: Stream,
        workspace: int,
        scratch: int,
        choice: Choice,
        sizes: Sizes,
        operands: list[Operands],
        adds: bool = False,
    ) -> list[Sum]:
        division, (shapes, depth, segments) = choice.division, sizes
        if division is None or self._own is None:
            self._run_library(stream, workspace, scratch, sizes, operands, adds)
            return []
        (parts, _), elements = division.parts(depth, segments), sizes.elements
        jobs: list[Job] = []
        sums = []
        for (rows, width), (left, right, second_right, pitch, target) in zip(shapes, operands, strict=True):
            if parts > 1:
                sums.append((scratch, target, elements, parts, rows * width, adds))
                target, scratch = scratch, scratch + self._real_size * rows * width
            jobs.append((left, right, second_right, target, pitch, width, rows, width, 1))
        whole, segment_stride = parts == 1, self._segment_width * (segments - 1)
        self._own.launcher(
            stream, division, jobs, depth, self._pitch, whole, adds and whole, segment_stride, elements
        )()
        return sums

    def _run_library(
        self, stream: Stream, workspace: int, scratch: int, sizes: Sizes, operands: list[Operands], adds: bool
    ) -> None:
        for (rows, width), (left, *rights, pitch, target) in zip(sizes.shapes, operands, strict=True):
            own, pitches = (rows, width, sizes.depth), (self._pitch, pitch, width)
            for segment, right in enumerate(rights[: sizes.segments]):
                pointers = (left + segment * self._segment_width * self._item_size, right, target)
                if self._padded:
                    self._padded.run(stream, workspace, scratch, pointers, own, pitches, adds or segment > 0)
                else:
                    self._multiply(stream, workspace, *pointers, *own, *pitches, adds or segment > 0)
