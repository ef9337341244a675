"""A step's product for so few sequences that reading the weights is all of its cost (cuda_src/few_rows.cu).

The device's context must be current.
"""

import functools
import math
from collections.abc import Callable

from rnnkit.cuda import cublas, kernel
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.fused.layout import LANES
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.memory import ceil
from rnnkit.cuda.script import Stream

MACROS = {"ROWS": 4, "COLUMNS": 4, "PERIOD": 32}

# As measured on Hopper.
CACHE_SHARE = 0.5  # of L2, that keeps weights from one step to the next
_START, _CACHED_BYTES, _MULTIPLICATIONS = 2.5, 5e6, 5e6  # microseconds, and what is done in one
_TRANSPOSED = 1.1e5  # weights in a microsecond


def serves(dtype: str) -> bool:
    return DTYPES[dtype].size > 2


class FewRows:
    """For weights [directions, width, depth]."""

    def __init__(self, device: Device, dtype: str, directions: int, width: int, depth: int) -> None:
        self._grid, self._sizes = (ceil(width, MACROS["COLUMNS"]), directions, 1), (width, depth)
        warps = 8 if depth >= 2 * directions * width else 4  # backwards there are few blocks, each with a long sum
        function = kernel.function(
            device, "few_rows.cu", "few_rows", STORED=DTYPES[dtype].c_name, WARPS=warps, **MACROS
        )
        self._launch = Kernel(function, "3P6i", LANES * warps).launch
        self._cached_blocks = int(MACROS["PERIOD"] * _cached(device, dtype, directions * width * depth))

    def launcher(
        self, stream: Stream, operands: int, weights: int, results: int, rows: int, size: int, pitch: int
    ) -> Callable[[], None]:
        fields = (operands, weights, results, rows, size, *self._sizes, pitch, self._cached_blocks)
        return functools.partial(self._launch, stream, self._grid, *fields)


def microseconds(device: Device, dtype: str, rows: int, weights: int) -> float:
    """An estimate for this many weights."""
    if not serves(dtype) or rows > MACROS["ROWS"]:
        return math.inf
    read, cached = weights * DTYPES[dtype].size, _cached(device, dtype, weights)
    reading = max(read / _CACHED_BYTES, (1 - cached) * read / cublas.BYTES_IN_MICROSECOND)
    return _START + math.hypot(reading, rows * weights / _MULTIPLICATIONS)


def transposing_microseconds(width: int, depth: int) -> float:
    """The way back needs its weights transposed first."""
    return _START + width * depth / _TRANSPOSED


def _cached(device: Device, dtype: str, weights: int) -> float:
    """The share of them that stays in L2."""
    return min(1, CACHE_SHARE * device.cache_bytes / (weights * DTYPES[dtype].size))
