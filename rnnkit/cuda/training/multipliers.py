"""Two ways to multiply the deltas: cuBLAS, and for float32 cuda_src/split_product.cu, on tensor cores.

The left operand is the deltas' columns, transposed or not, and a second segment takes the second direction's. `run`
writes the results, or adds them to their targets, and returns the sums that will complete that.
"""

import functools
from typing import NamedTuple, TypeAlias

from rnnkit.cuda import cublas, kernel
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.training.sums import Sum
from rnnkit.network import Config

MOST_JOBS = 6

_TILE, _CHUNK, _THREADS = 128, 32, 256  # as in the kernel
_SHARED_BYTES = 2 * _THREADS * (4 * _CHUNK + 4) + 1024  # two chunks, and room to align them
_UNUSED = [0] * 8 * MOST_JOBS
# In the time that a block takes for a chunk:
_START, _ADDING_UP, _PARTIAL_TILE = 4, 3, 0.05


class Product(NamedTuple):
    """The sizes of some results with one depth, each [rows, width], and each a sum over one segment or two."""

    shapes: tuple[tuple[int, int], ...]
    segments: int


# Of one result: its columns of the deltas, each segment's right operand [depth, width], their pitch, and the target.
Operands: TypeAlias = tuple[int, int, int, int, int]


class CublasMultiplier:
    def __init__(self, device: Device, config: Config, delta_width: int, transposed: bool) -> None:
        self._multiply = cublas.handle(device).multiply(config.dtype, config.dtype, config.tf32, (transposed, False))
        self._pitch, self._segment_bytes = config.directions * delta_width, delta_width * DTYPES[config.dtype].size

    def scratch_bytes(self, product: Product, depth: int) -> int:
        return 0

    def run(
        self,
        stream: int,
        workspace: int,
        scratch: int,
        product: Product,
        depth: int,
        operands: list[Operands],
        adds: bool = False,
    ) -> list[Sum]:
        for (rows, width), (left, right, second_right, pitch, target) in zip(product.shapes, operands, strict=True):
            sizes = (rows, width, depth, self._pitch, pitch, width)
            self._multiply(stream, workspace, left, right, target, *sizes, adds)
            if product.segments == 2:
                self._multiply(stream, workspace, left + self._segment_bytes, second_right, target, *sizes, True)
        return []


class SplitMultiplier:
    """All results are one launch. Where their tiles are too few to fill the GPU, the depth is cut into parts."""

    def __init__(self, device: Device, config: Config, delta_width: int, transposed: bool) -> None:
        function = kernel.function(
            device,
            "split_product.cu",
            "split_product",
            MOST_JOBS=MOST_JOBS,
            LEFT_TRANSPOSED=transposed,
            GROUP_MMA=has_group_mma(device),
        )
        self._launch = Kernel(function, "q6i" + "4P4i" * MOST_JOBS, _THREADS, shared=_SHARED_BYTES).launch
        self._pitch, self._segment_width = config.directions * delta_width, delta_width
        self._multiprocessors = device.multiprocessors

    def scratch_bytes(self, product: Product, depth: int) -> int:
        _, elements, parts, _ = _divide(product, depth, self._multiprocessors)
        return 4 * parts * elements if parts > 1 else 0

    def run(
        self,
        stream: int,
        workspace: int,
        scratch: int,
        product: Product,
        depth: int,
        operands: list[Operands],
        adds: bool = False,
    ) -> list[Sum]:
        ends, elements, parts, part_chunks = _divide(product, depth, self._multiprocessors)
        fields: list[int] = []
        sums = []
        for (rows, width), (left, right, second_right, pitch, target), end in zip(
            product.shapes, operands, ends, strict=True
        ):
            if parts > 1:
                sums.append((scratch, target, elements, parts, rows * width, adds))
                target, scratch = scratch, scratch + 4 * rows * width
            fields += (left, right, second_right, target, rows, width, pitch, end)
        sizes = (elements, part_chunks, self._pitch, depth, product.segments, self._segment_width, adds and parts == 1)
        self._launch(stream, (ends[-1], parts, 1), *sizes, *fields, *_UNUSED[len(fields) :])
        return sums


Multiplier: TypeAlias = CublasMultiplier | SplitMultiplier


def has_group_mma(device: Device) -> bool:
    return device.capability == 90


@functools.lru_cache(4096)
def _divide(product: Product, depth: int, multiprocessors: int) -> tuple[list[int], int, int, int]:
    """Where each result's tiles end, the elements of them all, the parts of the depth, and the chunks in a part."""
    ends, tiles, elements = [], 0, 0
    for rows, width in product.shapes:
        tiles, elements = tiles + -(-rows // _TILE) * -(-width // _TILE), elements + rows * width
        ends.append(tiles)
    chunks = product.segments * -(-depth // _CHUNK)

    def time(parts: int) -> float:
        adding_up = _ADDING_UP + _PARTIAL_TILE * parts * elements / _TILE**2 if parts > 1 else 0
        return -(-tiles * parts // multiprocessors) * (_START + -(-chunks // parts)) + adding_up

    filling = (min(chunks, max(1, waves * multiprocessors // tiles)) for waves in range(4))
    part_chunks = -(-chunks // min(filling, key=time))
    return ends, elements, -(-chunks // part_chunks), part_chunks
