"""rnnkit's own device array, with which NumPy alone is enough to keep data on the GPU."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnkit._native import dlpack
from rnnkit.cuda import copies, dtypes
from rnnkit.cuda.copies import View
from rnnkit.cuda.device import DEFAULT_STREAM, Device, recorded_event
from rnnkit.cuda.driver import cu
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.memory import Memory

_DLPACK_CUDA, _DLPACK_DEFAULT_STREAM, _DLPACK_NO_STREAM = 2, 1, -1


class DeviceArray:
    """A dense array on a GPU, made by `rnnkit.cuda.asarray` or returned by rnnkit. Its work is on the default stream.

    np.asarray reads it back (bfloat16 as float32); torch.from_dlpack and cupy.from_dlpack take it without a copy.
    It can be sliced along its first axis and joined by np.concatenate. It does no arithmetic.
    """

    __slots__ = ("_memory", "device", "view")

    def __init__(self, device: Device, view: View, memory: Memory) -> None:
        self.device, self.view, self._memory = device, view, memory

    @classmethod
    def empty(cls, device: Device, shape: tuple[int, ...], dtype: str) -> "DeviceArray":
        """The device's context must be current."""
        memory = Memory(device, math.prod(shape) * DTYPES[dtype].size)
        return cls(device, View(memory.pointer, shape, None, dtype), memory)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape

    @property
    def ndim(self) -> int:
        return len(self.view.shape)

    @property
    def dtype(self) -> np.dtype[Any] | str:
        """A NumPy dtype, or "bfloat16"."""
        return "bfloat16" if self.view.dtype == "bfloat16" else np.dtype(self.view.dtype)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * DTYPES[self.view.dtype].size

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of an array with no axes")
        return self.shape[0]

    def __getitem__(self, index: int | slice | None) -> "DeviceArray":
        """A view: one row, consecutive rows, or with None the array under a new first axis."""
        if index is None:
            first, shape = 0, (1, *self.shape)
        elif isinstance(index, slice) and index.step in (None, 1):
            rows = range(len(self))[index]
            first, shape = rows.start, (len(rows), *self.shape[1:])
        elif isinstance(index, int | np.integer):
            if not -len(self) <= index < len(self):
                raise IndexError(f"index: expected one of {len(self)} rows, got {index}")
            first, shape = operator.index(index) % len(self), self.shape[1:]
        else:
            raise TypeError(f"index: expected an integer or consecutive rows, got {index!r}; np.asarray reads it back")
        pointer = self.view.pointer + first * math.prod(self.shape[1:]) * DTYPES[self.view.dtype].size
        return DeviceArray(self.device, View(pointer, shape, None, self.view.dtype), self._memory)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("copy: expected None or True, as the array is on the GPU, got False")
        brain_float = self.view.dtype == "bfloat16"
        host = np.empty(self.shape, "uint16" if brain_float else self.view.dtype)
        if host.nbytes:
            with self.device:
                cu.cuMemcpyDtoH(host.ctypes.data, self.view.pointer, host.nbytes)
        return np.asarray((host.astype(np.uint32) << 16).view(np.float32) if brain_float else host, dtype)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        """Joining along the first axis stays on the GPU. NumPy's other functions get host copies."""
        joins_rows = function is np.concatenate and not any((*arguments[1:], *keywords.values()))
        if joins_rows and all(issubclass(each, DeviceArray) for each in types):
            return _concatenate(arguments[0])
        return function(*_on_host(arguments), **{name: _on_host(value) for name, value in keywords.items()})

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self.device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(f"a DeviceArray is exported only in place, on {self.device}; np.asarray reads it back")
        self._memory.share()
        if stream not in (None, DEFAULT_STREAM, _DLPACK_DEFAULT_STREAM, _DLPACK_NO_STREAM):
            with self.device:
                event = recorded_event(DEFAULT_STREAM)
                cu.cuStreamWaitEvent(stream, event, 0)
                cu.cuEventDestroy(event)
        size, code, _ = DTYPES[self.view.dtype]
        versioned = max_version is not None and max_version[0] >= 1
        return dlpack.export(self, self.view.pointer, self.shape, code, 8 * size, self.device.ordinal, versioned)

    def __reduce__(self) -> tuple[Any, ...]:
        from rnnkit.cuda import asarray

        return asarray, (np.asarray(self), self.view.dtype, str(self.device))

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.view.dtype}, device={self.device})"


def _on_host(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_on_host, value))
    return np.asarray(value) if isinstance(value, DeviceArray) else value


def _concatenate(parts: Sequence[DeviceArray]) -> DeviceArray:
    first = parts[0]
    for part in parts:
        if not isinstance(part, DeviceArray) or (part.shape[1:], part.device) != (first.shape[1:], first.device):
            raise ValueError(f"arrays: expected rows like those of {first!r}, got {part!r}")
    names = {part.view.dtype for part in parts}
    if len(names) > 1:
        names = {np.result_type(*("float32" if name == "bfloat16" else name for name in names)).name}
    dtype = dtypes.name_of("arrays", names.pop())
    with first.device:
        joined = DeviceArray.empty(first.device, (sum(map(len, parts)), *first.shape[1:]), dtype)
        target = joined.view.pointer
        for part in parts:
            copies.copy(first.device, DEFAULT_STREAM, part.view, target, dtype)
            target += math.prod(part.shape) * DTYPES[dtype].size
    return joined
