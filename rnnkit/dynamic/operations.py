"""All that scan does to arrays, for NumPy, CuPy and PyTorch.

Under autograd, each one's backward pass costs no more than its operands' size. That is why steps are cut from an
array by one `split`: the gradient of every single slice would be as large as the whole array.
"""

import itertools
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from rnnkit._native.scan import gathered
from rnnkit.arrays import Array, Indices, is_torch


class NumpyOperations:
    def __init__(self, array_type: type) -> None:
        self.array_type = array_type

    def copy(self, array: Array) -> Array:
        return array.copy()

    def take(self, array: Array, indices: Indices, axis: int) -> Array:
        return array.take(indices, axis)

    def take_parts(self, array: Array, rows: Indices, sizes: list[int]) -> Iterable[Array]:
        """Copies of the chosen rows, cut into parts of `sizes`."""
        if isinstance(array, np.ndarray) and array.dtype.kind in "biufc" and array.dtype.isnative:
            return gathered(np.ascontiguousarray(array), rows, sizes)
        taken, bounds = self.take(array, rows, 0), itertools.accumulate(sizes, initial=0)
        return (taken[start:stop] for start, stop in itertools.pairwise(bounds))

    def concatenate(self, parts: list[Array], axis: int) -> Array:
        return np.concatenate(parts, axis)

    def zeros(self, like: Array, shape: tuple[int, ...]) -> Array:
        return np.zeros_like(like, shape=shape)

    def cast(self, array: Array, like: Array) -> Array:
        return array.astype(like.dtype)


class CupyOperations(NumpyOperations):
    """CuPy takes NumPy's functions over through __array_function__."""

    def take(self, array: Array, indices: Indices, axis: int) -> Array:
        return array.take(sys.modules["cupy"].asarray(indices), axis)


class TorchOperations(NumpyOperations):
    def copy(self, array: Array) -> Array:
        return array.clone()

    def take(self, array: Array, indices: Indices, axis: int) -> Array:
        return array.index_select(axis, sys.modules["torch"].from_numpy(indices).to(array.device, non_blocking=True))

    def take_parts(self, array: Array, rows: Indices, sizes: list[int]) -> Iterable[Array]:
        return list(self.take(array, rows, 0).split(sizes))

    def concatenate(self, parts: list[Array], axis: int) -> Array:
        return sys.modules["torch"].cat(parts, axis)

    def zeros(self, like: Array, shape: tuple[int, ...]) -> Array:
        return like.new_zeros(shape)

    def cast(self, array: Array, like: Array) -> Array:
        return array.to(like)


_NUMPY = NumpyOperations(np.ndarray)


def operations_for(name: str, value: Any) -> NumpyOperations:
    if isinstance(value, np.ndarray):
        return _NUMPY
    if is_torch(value):
        return TorchOperations(sys.modules["torch"].Tensor)
    if (cupy := sys.modules.get("cupy")) is not None and isinstance(value, cupy.ndarray):
        return CupyOperations(cupy.ndarray)
    hint = "; cupy.from_dlpack and torch.from_dlpack take it without a copy" if hasattr(value, "__dlpack__") else ""
    raise TypeError(f"{name}: expected a NumPy, CuPy or PyTorch array, got {type(value).__name__}{hint}")
