"""float32 weights as two float16 parts, for tensor cores: the host's side of cuda_src/split.cuh."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_TOP_EXPONENT = 15  # scaled magnitudes stay under 2**15


@np.errstate(invalid="ignore", over="ignore", under="ignore")  # weights that are not finite give NaN
def split(weights: NDArray[Any], axes: tuple[int, ...], low_scale: int) -> tuple[NDArray[Any], ...]:
    """(high, low, scales), such that weights = (high + low / low_scale) * scales, with one scale along `axes`."""
    largest = np.abs(weights).max(axes, keepdims=True)
    exponents = np.frexp(largest)[1] - _TOP_EXPONENT
    scaled = np.ldexp(weights, -exponents)
    high = scaled.astype(np.float16)
    low = ((scaled - high) * low_scale).astype(np.float16)
    return high, low, np.ldexp((largest != 0).astype(np.float32), exponents).squeeze(axes)
