"""pad and unpad on host arrays. Arguments come checked from rnnkit/padding.py."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnkit import arrays
from rnnkit._native import rows
from rnnkit.arrays import Array, Indices
from rnnkit.batch import Batch


def pad(data: Array, offsets: Indices, batch: Batch, fill: NDArray[Any], norm_by_times: bool) -> Array:
    """data [rows, ...], cut at `offsets`, laid out as `batch`. fill is a scalar or one step, of any dtype."""
    source = np.ascontiguousarray(arrays.to_numpy(data))
    if norm_by_times:
        source = _divided(source, batch.all_lengths)
    lead = (batch.steps, batch.size) if batch.layout == "time_major" else (batch.size, batch.steps)
    padded = np.empty(lead + source.shape[1:], source.dtype)
    step = np.full(source.shape[1:], fill.astype(source.dtype))
    rows.pad(source, offsets, padded, batch.starts, batch.step_stride, batch.steps, step)
    return _like(data, padded)


def unpad(padded: Array, offsets: Indices, batch: Batch, norm_by_times: bool) -> Array:
    """The rows of `padded`, laid out as `batch`, that are not padding: [offsets[-1], ...]."""
    source = np.ascontiguousarray(arrays.to_numpy(padded))
    data = np.empty((offsets[-1], *source.shape[2:]), source.dtype)
    rows.unpad(source, batch.starts, batch.step_stride, data, offsets)
    return _like(padded, _divided(data, batch.all_lengths) if norm_by_times else data)


def _divided(data: NDArray[Any], lengths: Indices) -> NDArray[Any]:
    divisors = np.repeat(lengths, lengths).astype(np.promote_types(data.dtype, np.float32))
    return np.asarray(data / divisors.reshape(-1, *[1] * (data.ndim - 1)), data.dtype)


def _like(template: Array, array: NDArray[Any]) -> Array:
    result = arrays.to_library_of(template, array)
    return result.to(template.dtype) if arrays.is_torch(template) else result  # bfloat16 travelled as float32
