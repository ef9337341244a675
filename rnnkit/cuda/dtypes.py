"""The element types that the GPU code knows, by NumPy's names."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Dtype(NamedTuple):
    size: int  # bytes
    dlpack_code: int
    c_name: str | None  # in cuda_src/numbers.cuh; None if it can be moved but not converted


_C_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
DTYPES = {
    **{f"int{8 * size}": Dtype(size, 0, f"signed {name}") for size, name in _C_INTEGERS.items()},
    **{f"uint{8 * size}": Dtype(size, 1, f"unsigned {name}") for size, name in _C_INTEGERS.items()},
    "float16": Dtype(2, 2, "float16"),
    "float32": Dtype(4, 2, "float"),
    "float64": Dtype(8, 2, "double"),
    "bfloat16": Dtype(2, 4, "bfloat16"),
    "complex64": Dtype(8, 5, None),
    "complex128": Dtype(16, 5, None),
    "bool": Dtype(1, 6, "bool"),
}
FROM_DLPACK = {(dtype.dlpack_code, 8 * dtype.size): name for name, dtype in DTYPES.items()}


@functools.cache
def _name(dtype: Any) -> str:
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def name_of(argument: str, dtype: Any) -> str:
    """The name of any library's dtype."""
    name = _name(dtype)
    if name not in DTYPES:
        raise TypeError(f"{argument}: expected one of the dtypes {', '.join(DTYPES)} on the GPU, got {name}")
    return name


def encode(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """A dense host array with the bytes of `dtype`. NumPy has no bfloat16, which therefore comes as uint16."""
    with np.errstate(over="ignore"):
        dense = np.asarray(array, "float32" if dtype == "bfloat16" else dtype, order="C")
    if dtype != "bfloat16":
        return dense
    bits = dense.reshape(-1).view(np.uint32)
    nearest_even = np.where(np.isnan(dense.reshape(-1)), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    return nearest_even.astype(np.uint16).reshape(dense.shape)
