"""rnnkit's own matrix products (cuda_src/product_jobs.cuh). The device's context must be current.

Several are one launch, which the host queues in a fraction of the time that one call of cuBLAS takes.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rnnkit.cuda import kernel
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.memory import aligned, ceil
from rnnkit.cuda.script import Stream

LEAST_CAPABILITY = 80
MOST_JOBS = 6
THREADS = 256

_UNUSED = [0] * 10 * MOST_JOBS
_OVERLAP = 0.6  # n blocks on one multiprocessor take n to this power as long as one
_CHUNK_MICROSECONDS = {2: (1.7, 0.97), 4: (1.2, 1.03), 8: (1.9, 1.5)}  # by the size of an element, for each plain tile
_ADDING_UP, _PARTIAL_SUM = 2, 2.5e-6  # microseconds for a depth that is cut into parts, and for each of their sums

# As in the header, without the last field: left, right, second right, target, their two pitches, rows, width, gates.
type Job = tuple[int, int, int, int, int, int, int, int, int]


class Tile(NamedTuple):
    """A block's part of the results. The microseconds are fitted on Hopper."""

    size: int
    chunk: int  # of the depth
    resident: int  # blocks on a multiprocessor
    shared_bytes: int
    start_microseconds: float
    chunk_microseconds: float

    def microseconds(self, blocks: int, chunks: float, multiprocessors: int) -> float:
        rounds, left_over = divmod(ceil(blocks, multiprocessors), self.resident)
        alone = self.start_microseconds + chunks * self.chunk_microseconds
        return alone * (rounds * math.pow(self.resident, _OVERLAP) + math.pow(left_over, _OVERLAP))

    def macros(self) -> dict[str, object]:
        return {"TILE": self.size, "CHUNK": self.chunk, "RESIDENT": self.resident}


_SPLIT_TILE = Tile(128, 32, 1, 2 * THREADS * (4 * 32 + 4) + 1024, 2.9, 1.45)  # two chunks, and room to align them


def plain_tiles(dtype: str) -> tuple[Tile, ...]:
    """Those of cuda_src/tile_sums.cuh."""
    size = DTYPES[dtype].size
    panel, sums_bytes = (64 if size == 2 else 32), max(size, 4) * 8 * 32 * 40
    small, large = _CHUNK_MICROSECONDS[size]
    return Tile(32, 4 * panel, 1, sums_bytes, 1.0, small), Tile(
        64, panel, 1 if size == 8 else 2, sums_bytes, 2.0, large
    )


class Sizes(NamedTuple):
    """Of some results [rows, width] with one depth, each a sum over one segment or two."""

    shapes: tuple[tuple[int, int], ...]
    depth: int
    segments: int = 1

    @property
    def elements(self) -> int:
        return sum(rows * width for rows, width in self.shapes)


class Division(NamedTuple):
    """It also serves smaller sizes."""

    microseconds: float
    tile: Tile
    most_parts: int  # of the depth

    def parts(self, depth: int, segments: int) -> tuple[int, int]:
        """How many there are, and the chunks in each."""
        chunks = segments * ceil(depth, self.tile.chunk)
        each = ceil(chunks, self.most_parts)
        return ceil(chunks, each), each


def rounded_up(rows: int) -> int:
    """To one of a few numbers, so that batches of ever new lengths find their divisions in a cache."""
    return aligned(rows, 1 << max(rows.bit_length() - 4, 0))


def divide(device: Device, dtype: str, sizes: Sizes, cuts: bool = False) -> Division:
    """The quickest way for Products of this dtype and `cuts`."""
    return min(each for tile in _tiles(dtype, cuts) for each in _divisions(tile, sizes, device.multiprocessors, cuts))


def _tiles(dtype: str, cuts: bool) -> tuple[Tile, ...]:
    return plain_tiles(dtype) + (_SPLIT_TILE,) * (cuts and dtype == "float32")


def _divisions(tile: Tile, sizes: Sizes, multiprocessors: int, cuts: bool) -> Iterator[Division]:
    tiles = sum(ceil(rows, tile.size) * ceil(width, tile.size) for rows, width in sizes.shapes)
    chunks = sizes.segments * ceil(sizes.depth, tile.chunk)
    for waves in range(4 if cuts else 1):
        parts = min(chunks, max(1, waves * multiprocessors // tiles))
        adding_up = _ADDING_UP + _PARTIAL_SUM * parts * sizes.elements if parts > 1 else 0
        yield Division(tile.microseconds(tiles * parts, ceil(chunks, parts), multiprocessors) + adding_up, tile, parts)


class Products:
    """`transposed` says whether the left operands lie as [depth, rows], and the right ones as [depth, width].

    Where `cuts`, the depth may be cut into parts, whose sums the caller adds up, and large float32 products go to
    cuda_src/split_product.cu, on its terms.
    """

    def __init__(self, device: Device, dtype: str, transposed: tuple[bool, bool], cuts: bool = False) -> None:
        tiles = _tiles(dtype, cuts)
        self._kernels = dict(zip(tiles, _kernels(device, dtype, transposed, tiles, has_group_mma(device)), strict=True))

    def launcher(
        self,
        stream: Stream,
        division: Division,
        jobs: Sequence[Job],
        depth: int,
        left_pitch: int,
        rounds: bool = True,
        adds: bool = False,
        segment_stride: int = 0,
        part_stride: int = 0,
    ) -> Callable[[], None]:
        """What queues the products. The arguments are the header's. With a `segment_stride`, there are two segments."""
        tile, segments = division.tile, 2 if segment_stride else 1
        parts, part_chunks = division.parts(depth, segments)
        fields: list[int] = []
        tiles = 0
        for job in jobs:
            tiles += ceil(job[6], tile.size) * ceil(job[7], tile.size)
            fields += (*job, tiles)
        shared = (part_stride, part_chunks, left_pitch, depth, segments, segment_stride, adds, rounds)
        return functools.partial(
            self._kernels[tile].launch, stream, (tiles, parts, 1), *shared, *fields, *_UNUSED[len(fields) :]
        )


def has_group_mma(device: Device) -> bool:
    return device.capability == 90


@functools.cache
def _kernels(
    device: Device, dtype: str, transposed: tuple[bool, bool], tiles: tuple[Tile, ...], group_mma: bool
) -> list[Kernel]:
    shared = {"STORED": DTYPES[dtype].c_name, "MOST_JOBS": MOST_JOBS, "LEFT_TRANSPOSED": transposed[0]}

    def load(tile: Tile) -> Kernel:
        if tile is _SPLIT_TILE:
            name, own = "split_product", dict[str, object](GROUP_MMA=group_mma)
        else:
            name, own = "tile_product", tile.macros() | {"RIGHT_TRANSPOSED": transposed[1]}
        function = kernel.function(device, f"{name}.cu", name, **shared, **own)
        return Kernel(function, "q7i" + "4P6i" * MOST_JOBS, THREADS, tile.shared_bytes)

    return kernel.load_each(device, load, tiles)
