"""Where one call's GPU work goes: the device, current stream and allocator of the library that its input came from."""

import functools
import itertools
import math
import sys
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from rnnkit import arrays
from rnnkit._native import dlpack
from rnnkit._native.tensors import dense_addresses
from rnnkit.arrays import Array
from rnnkit.cuda import copies, device, dtypes
from rnnkit.cuda.array import DeviceArray
from rnnkit.cuda.copies import View
from rnnkit.cuda.device import DEFAULT_STREAM, Device
from rnnkit.cuda.dtypes import DTYPES

ALIGNMENT = 16  # bytes: what vector loads and tensor cores ask of a pointer


class Queue:
    """`with queue:` makes the device's context current. The pointers it hands out are valid until that block ends.

    This class serves DeviceArrays and any DLPack exporter, on the default stream; subclasses serve other libraries.
    """

    __slots__ = ("_held", "device", "stream")

    def __init__(self, gpu: Device, stream: int = DEFAULT_STREAM) -> None:
        self.device, self.stream = gpu, stream
        self._held: list[object] = []

    def __enter__(self) -> Self:
        self.device.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._held.clear()  # allocators are stream-ordered, so queued work may still use this memory
            if self.device.postponed:
                self.device.settle()
        finally:
            self.device.__exit__()

    def again(self) -> "Queue":
        """A queue of the same library and device, for later work on the stream that is current then."""
        return Queue(self.device)

    def scope(self) -> "_Scope":
        """Memory handed out inside this `with` block can be reused after it."""
        return _Scope(self._held)

    def empty(self, shape: tuple[int, ...], dtype: str) -> tuple[Array, int]:
        """A new array for a result, and its pointer. Pass it through `result` once the work is queued."""
        array = DeviceArray.empty(self.device, shape, dtype)
        return array, array.view.pointer

    def empty_each(self, shapes: tuple[tuple[int, ...], ...], dtype: str) -> tuple[list[Array], list[int]]:
        made = [self.empty(shape, dtype) for shape in shapes]
        return [array for array, _ in made], [pointer for _, pointer in made]

    def result(self, array: Array) -> Array:
        return array

    def scratch(self, size: int) -> int:
        """`size` uninitialised bytes, aligned to 256."""
        array, pointer = self.empty((size,), "uint8")
        self._held.append(array)
        return pointer

    def upload(self, array: Any) -> int:
        """Bytes, or a dense host array. This does not wait for the stream, and can be captured in a graph."""
        pointer = self.scratch(memoryview(array).nbytes)
        copies.upload(self.device, self.stream, array, pointer)
        return pointer

    def read(self, name: str, array: Array, dtype: str, alignment: int = ALIGNMENT) -> int:
        """The elements of any host or device array, dense and as `dtype`: in place if they already are."""
        if not arrays.on_gpu(array):
            return self.upload(dtypes.encode(arrays.to_numpy(array), dtype))
        view = self.view(name, array)
        if view.dtype == dtype and view.dense and view.pointer % alignment == 0:
            return view.pointer
        pointer = self.scratch(math.prod(view.shape) * DTYPES[dtype].size)
        copies.copy(self.device, self.stream, view, pointer, dtype)
        return pointer

    def view(self, name: str, array: Array) -> View:
        """A device array as it lies, with this stream waiting for the work that produces it."""
        self._check_device(name, ordinal_of(array))
        if isinstance(array, DeviceArray) and self.stream == DEFAULT_STREAM:
            return array.view
        exporter = array.detach() if arrays.is_torch(array) else array
        capsule = exporter.__dlpack__(stream=self.stream or 1)  # DLPack's name for the default stream
        self._held.append(_Borrowed(self, capsule))
        pointer, shape, strides, code, bits = dlpack.describe(capsule)
        return View(pointer, shape, strides, dtypes.name_of(name, dtypes.FROM_DLPACK.get((code, bits), array.dtype)))

    def _check_device(self, name: str, ordinal: int) -> None:
        if ordinal != self.device.ordinal:
            raise ValueError(f"{name}: expected an array on {self.device}, got one on cuda:{ordinal}")


class _Scope:
    __slots__ = ("_count", "_held")

    def __init__(self, held: list[object]) -> None:
        self._held, self._count = held, len(held)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        del self._held[self._count :]


class _Borrowed:
    """Another library's memory. When the queue lets go of it, it is kept until the queued work has read it."""

    def __init__(self, queue: Queue, capsule: object) -> None:
        self._keep = functools.partial(queue.device.keep_until_done, queue.stream, capsule)

    def __del__(self) -> None:
        self._keep()


class HostQueue(Queue):
    """For NumPy arrays and CPU tensors: results are read back."""

    __slots__ = ("_template",)

    def __init__(self, gpu: Device, template: Array) -> None:
        super().__init__(gpu)
        self._template = arrays.to_library_of(template, np.empty(0))

    def again(self) -> Queue:
        return HostQueue(self.device, self._template)

    def result(self, array: Array) -> Array:
        host = arrays.to_library_of(self._template, np.asarray(array))
        return host.bfloat16() if arrays.is_torch(host) and array.view.dtype == "bfloat16" else host


class _TorchBlock:
    """Scratch from PyTorch's allocator: torch.cuda.caching_allocator_alloc without the cost of its wrapper."""

    __slots__ = ("_free", "pointer")

    def __init__(self, pointer: int, free: Callable[[int], None]) -> None:
        self.pointer, self._free = pointer, free

    def __del__(self) -> None:
        self._free(self.pointer)


@functools.lru_cache(1024)
def _dense_tensor(shape: tuple[int, ...], dtype: str) -> tuple[tuple[int, ...], tuple[int, ...], Any]:
    """Its sizes, strides and dtype."""
    sizes = tuple(map(int, shape))
    strides = tuple([math.prod(filter(None, sizes[axis + 1 :])) for axis in range(len(sizes))])
    return sizes, strides, getattr(sys.modules["torch"], dtype)


@functools.lru_cache(256)
def _dense_tensors(shapes: tuple[tuple[int, ...], ...], dtype: str) -> list[Any]:
    return [_dense_tensor(shape, dtype) for shape in shapes]


@functools.cache
def _torch_memory_error() -> type[MemoryError]:
    """For those who catch rnnkit's error and those who catch PyTorch's."""
    return type("OutOfMemoryError", (MemoryError, sys.modules["torch"].OutOfMemoryError), {})


class TorchQueue(Queue):
    """Allocates as torch.compile's code does, which spares the dispatcher but takes PyTorch's current device."""

    __slots__ = ("_previous", "_torch")

    def __init__(self, gpu: Device) -> None:
        super().__init__(gpu, device.torch_stream(gpu.ordinal))
        self._torch = sys.modules["torch"]

    def __enter__(self) -> Self:
        self._previous = self._torch._C._cuda_exchangeDevice(self.device.ordinal)  # as in torch.cuda.device
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        try:
            super().__exit__()
        finally:
            self._torch._C._cuda_maybeExchangeDevice(self._previous)
        if exception[0] is self._torch.OutOfMemoryError:
            raise _torch_memory_error()(str(exception[1])) from None

    def again(self) -> Queue:
        return TorchQueue(self.device)

    def empty(self, shape: tuple[int, ...], dtype: str) -> tuple[Array, int]:
        tensor = self._torch._C._dynamo.guards._empty_strided_cuda(*_dense_tensor(shape, dtype))
        return tensor, tensor.data_ptr()

    def empty_each(self, shapes: tuple[tuple[int, ...], ...], dtype: str) -> tuple[list[Array], list[int]]:
        tensors = list(
            itertools.starmap(self._torch._C._dynamo.guards._empty_strided_cuda, _dense_tensors(shapes, dtype))
        )
        return tensors, list(map(self._torch.Tensor.data_ptr, tensors))

    def scratch(self, size: int) -> int:
        native = self._torch._C
        pointer: int = native._cuda_cudaCachingAllocator_raw_alloc(max(size, 1), self.stream)
        self._held.append(_TorchBlock(pointer, native._cuda_cudaCachingAllocator_raw_delete))
        return pointer

    def read(self, name: str, array: Array, dtype: str, alignment: int = ALIGNMENT) -> int:
        if not isinstance(array, self._torch.Tensor) or array.get_device() != self.device.ordinal:
            return super().read(name, array, dtype, alignment)
        wanted, pointer = getattr(self._torch, dtype), array.data_ptr()
        lazy = array.is_neg() or (wanted.is_complex and array.is_conj())  # its memory does not hold its values
        if array.dtype is wanted and array.is_contiguous() and pointer % alignment == 0 and not lazy:
            return int(pointer)
        dense, pointer = self.empty(array.shape, dtype)
        self._held.append(dense.copy_(array.detach()))
        return int(pointer)

    def addresses(self, tensors: Any, shapes: tuple[tuple[int, ...], ...], dtype: str) -> list[int] | None:
        """Those of many tensors, and then a 0, if all have their shape and can be read in place."""
        return dense_addresses(tensors, shapes, getattr(self._torch, dtype), self.device.ordinal)


class CupyQueue(Queue):
    __slots__ = ("_cupy",)

    def __init__(self, gpu: Device) -> None:
        self._cupy = sys.modules["cupy"]
        super().__init__(gpu, self._cupy.cuda.get_current_stream(gpu.ordinal).ptr)

    def again(self) -> Queue:
        return CupyQueue(self.device)

    def empty(self, shape: tuple[int, ...], dtype: str) -> tuple[Array, int]:
        if dtype == "bfloat16" and "ml_dtypes" not in sys.modules:
            raise TypeError("x: CuPy holds bfloat16 results only once ml_dtypes is imported")
        array = self._cupy.empty(shape, dtype)
        return array, array.data.ptr

    def view(self, name: str, array: Array) -> View:
        if not isinstance(array, self._cupy.ndarray):
            return super().view(name, array)
        self._check_device(name, array.device.id)
        strides = None if array.flags.c_contiguous else tuple(stride // array.itemsize for stride in array.strides)
        return View(array.data.ptr, array.shape, strides, dtypes.name_of(name, array.dtype))


def ordinal_of(array: Array) -> int:
    """The number of the GPU that holds a device array."""
    return int(array.get_device() if arrays.is_torch(array) else array.__dlpack_device__()[1])


def queue_for(array: Array, ordinal: int | None = None) -> Queue:
    """The queue of an array's library, on the array's GPU. A host array goes to GPU `ordinal`, or the current one."""
    if not arrays.on_gpu(array):
        return HostQueue(device.get(ordinal), array)
    gpu = device.get(ordinal_of(array))
    if arrays.is_torch(array):
        return TorchQueue(gpu)
    cupy = sys.modules.get("cupy")
    return CupyQueue(gpu) if cupy is not None and isinstance(array, cupy.ndarray) else Queue(gpu)
