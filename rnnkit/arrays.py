"""What rnnkit needs to know of an array, whichever library made it.

PyTorch and CuPy are never imported: if one of their arrays arrives, the library is already loaded.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = Any  # NumPy, PyTorch, CuPy or rnnkit.cuda.DeviceArray
type Indices = NDArray[np.int64]

_DLPACK_DEVICE_MEMORY = (2, 13)  # CUDA and CUDA managed


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def on_gpu(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return False
    if is_torch(value):
        return bool(value.is_cuda)
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_DEVICE_MEMORY


def as_array(name: str, value: Any) -> Array:
    """Leave arrays and tensors where they are; make anything else a NumPy array."""
    if type(value) is np.ndarray or is_torch(value) or on_gpu(value):
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name}: expected a plain array, got a masked one; give lengths= or a Ragged instead")
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"{name}: expected a rectangular array, got a {type(value).__name__} that is not one ({error}); "
            "sequences of unequal lengths go through Ragged.from_sequences"
        ) from None


def dtype_kind(array: Array) -> str:
    """NumPy's one-letter kind ("f", "i", "u", "b", "c", ...) of any library's array."""
    dtype = array.dtype
    if isinstance(dtype, np.dtype):
        return "f" if dtype.kind == "V" and dtype.name == "bfloat16" else dtype.kind
    name = str(dtype).removeprefix("torch.")
    return "f" if "float" in name else name[0]


def as_real_array(name: str, value: Any) -> Array:
    """An array of real numbers that can be read without losing anything, gradients included."""
    array = as_array(name, value)
    if dtype_kind(array) not in "fiub":
        raise TypeError(f"{name}: expected real numbers, got dtype {array.dtype}")
    refuse_gradients(name, array)
    return array


def refuse_gradients(name: str, array: Array) -> None:
    if getattr(array, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
        raise ValueError(
            f"{name}: expected a tensor that needs no gradient, got one with requires_grad=True; "
            "call under torch.no_grad(), or use rnnkit.torch to train"
        )


def to_numpy(array: Array) -> NDArray[Any]:
    """A NumPy view of a host array, or a copy of a device array. bfloat16 tensors come as float32."""
    if isinstance(array, np.ndarray):
        return array
    if is_torch(array):
        widened = array.float() if array.dtype == sys.modules["torch"].bfloat16 else array
        return np.asarray(widened.numpy(force=True))
    return np.asarray(array.get() if hasattr(array, "get") else array)


def to_library_of(template: Array, array: NDArray[Any]) -> Array:
    """A host result in the library of the host array `template`, without a copy."""
    return sys.modules["torch"].from_numpy(array) if is_torch(template) else array


def concatenate(arrays: list[Array]) -> Array:
    """Join arrays of one library along their first axis."""
    first = arrays[0]
    if is_torch(first):
        return sys.modules["torch"].cat(arrays)
    return np.concatenate(arrays)  # CuPy and DeviceArray take this over through __array_function__


def as_indices(name: str, value: Any) -> Indices:
    """An immutable int64 copy of a list of whole numbers, from either device."""
    array = to_numpy(as_array(name, value))
    if array.ndim != 1:
        raise ValueError(f"{name}: expected a flat list of integers, got shape {array.shape}")
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name}: expected integers that fit in 64 bits, got dtype {array.dtype}")
    if array.dtype.kind != "i":
        wrong = ~(np.abs(array) < np.float64(2**63)) | (array != np.trunc(array))
        if wrong.any():
            at = int(wrong.argmax())
            raise ValueError(f"{name}: expected integers that fit in 64 bits, got {array[at]} at index {at}")
    return frozen(array)


def frozen(array: NDArray[Any]) -> Indices:
    """An int64 copy backed by bytes, so that not even setflags can make it writable."""
    return np.frombuffer(array.astype(np.int64, copy=False).tobytes(), np.int64)
