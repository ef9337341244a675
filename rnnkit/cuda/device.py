"""One GPU: its context, its memory pool, and releases that must wait."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rnnkit.cuda.driver import CudaError, cu
from rnnkit.cuda.libraries import UnavailableError

DEFAULT_STREAM = 0  # CUDA's legacy default stream, on which DeviceArrays live


class Device:
    """`with device:` makes current its primary context, which PyTorch, CuPy and cuDNN share. Get one from `get`."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._handle = cu.cuDeviceGet(ordinal)
        self.name: str = cu.cuDeviceGetName(256, self._handle).partition(b"\0")[0].decode().strip()
        self.capability = 10 * self.attribute("COMPUTE_CAPABILITY_MAJOR") + self.attribute("COMPUTE_CAPABILITY_MINOR")
        self.multiprocessors = self.attribute("MULTIPROCESSOR_COUNT")
        self.cache_bytes = self.attribute("L2_CACHE_SIZE")
        self.context = cu.cuDevicePrimaryCtxRetain(self._handle)
        self._pool: Any = None
        self.postponed: deque[Callable[[], bool]] = deque()  # releases; each says whether it could be made

    def attribute(self, name: str) -> int:
        """CU_DEVICE_ATTRIBUTE_<name>."""
        return int(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), self._handle))

    def __enter__(self) -> None:
        cu.cuCtxPushCurrent(self.context)

    def __exit__(self, *exception: object) -> None:
        cu.cuCtxPopCurrent()

    def __str__(self) -> str:
        return f"cuda:{self.ordinal}"

    @property
    def pool(self) -> Any:
        """A stream-ordered pool of rnnkit's own, which keeps freed memory until `trim`."""
        if self._pool is None:
            with _opening:
                self._pool = self._pool or self._create_pool()
        return self._pool

    def _create_pool(self) -> Any:
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.ordinal
        pool = cu.cuMemPoolCreate(properties)
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(2**64 - 1))
        return pool

    def trim(self) -> None:
        """Wait for the GPU, and give the pool's unused memory back to the driver."""
        with self:
            cu.cuCtxSynchronize()
            self.settle()
            cu.cuCtxSynchronize()
            cu.cuMemPoolTrimTo(self.pool, 0)

    def capturing(self) -> bool:
        """Whether this thread's current stream, in PyTorch or CuPy, is being captured into a graph."""
        # Garbage collection can get here while either library is half imported, hence getattr.
        torch_started = getattr(sys.modules.get("torch.cuda"), "is_initialized", None)
        if torch_started and torch_started() and is_capturing(torch_stream(self.ordinal)):
            return True
        cupy_stream = getattr(sys.modules.get("cupy.cuda"), "get_current_stream", None)
        return cupy_stream is not None and is_capturing(cupy_stream(self.ordinal).ptr)

    def release(self, destroy: Callable[[], object]) -> None:
        """Call `destroy` in this context: now or, since that would break a graph capture, after the one under way."""

        def make() -> bool:
            destroy()
            return True

        with self:
            if self.capturing():
                self.postponed.append(make)
            else:
                destroy()

    def keep_until_done(self, stream: int, kept: object) -> None:
        """Keep an object alive until the work now on `stream` is over, as its own library knows nothing of that."""
        if is_capturing(stream):
            return  # whoever replays a graph keeps its inputs alive
        event = recorded_event(stream)

        def drop(kept: object = kept) -> bool:
            try:
                cu.cuEventQuery(event)
            except CudaError:
                return False
            cu.cuEventDestroy(event)
            return True

        self.postponed.append(drop)

    def settle(self) -> None:
        """Make the postponed releases, in order, as far as they can be made now."""
        with suppress(IndexError):  # another thread may take the last one
            while self.postponed and not self.capturing():
                release = self.postponed.popleft()
                if not release():
                    self.postponed.appendleft(release)
                    return


def torch_stream(ordinal: int) -> int:
    """PyTorch's current stream, as Triton and torch.compile get it: the public way takes ten times as long."""
    stream: int = sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal)
    return stream


def is_capturing(stream: int) -> bool:
    return stream != DEFAULT_STREAM and bool(cu.cuStreamIsCapturing(stream))


def recorded_event(stream: int) -> Any:
    event = cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
    cu.cuEventRecord(event, stream)
    return event


opened: dict[int, Device] = {}
_opening = threading.Lock()
os.register_at_fork(after_in_child=opened.clear)  # the child's cuInit then reports the fork


def count() -> int:
    """The number of GPUs, which is at least one: otherwise UnavailableError says what is missing."""
    initialise = cu.cuInit
    try:
        initialise(0)
    except CudaError as error:
        raise UnavailableError(f"no usable NVIDIA GPU: {error}") from None
    except RuntimeError:
        raise UnavailableError("no NVIDIA driver was found: libcuda.so.1 could not be loaded") from None
    return int(cu.cuDeviceGetCount())


def get(ordinal: int | None = None) -> Device:
    """The GPU of that number; by default the calling thread's current one, or else the first."""
    if ordinal is None:
        count()
        ordinal = int(cu.cuCtxGetDevice()) if int(cu.cuCtxGetCurrent()) else 0
    if ordinal not in opened:
        if ordinal >= count():
            raise ValueError(f"device: expected one of the {count()} GPUs of this machine, got cuda:{ordinal}")
        with _opening:
            if ordinal not in opened:
                opened[ordinal] = Device(ordinal)
    return opened[ordinal]


def ordinal_of(name: str) -> int | None:
    """1 for "cuda:1", None for "cuda"."""
    return int(name[5:]) if name[5:] else None
