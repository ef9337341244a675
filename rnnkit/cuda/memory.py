"""Device memory from rnnkit's pool. The device's context must be current."""

import itertools
from typing import Any

from numpy.typing import NDArray

from rnnkit.cuda.device import DEFAULT_STREAM, Device
from rnnkit.cuda.driver import cu
from rnnkit.cuda.owner import Owner


def ceil(count: int, divisor: int) -> int:
    return -(-count // divisor)


def aligned(count: int, alignment: int = 256) -> int:
    """Rounded up, by default to the bytes at which an allocation starts."""
    return -(-count // alignment) * alignment


def lay_out(*sizes: int) -> list[int]:
    """Where arrays of these sizes start in one allocation, and then its size."""
    return [0, *itertools.accumulate(map(aligned, sizes))]


class Memory:
    """Bytes allocated, and freed with the last reference, in the order of the default stream."""

    __slots__ = ("_other_streams", "_owner", "pointer")

    def __init__(self, device: Device, size: int) -> None:
        other_streams: list[bool] = []

        def free(pointer: int) -> None:
            if other_streams:
                cu.cuCtxSynchronize()  # those streams may be gone by now, so they cannot be waited for one by one
            cu.cuMemFreeAsync(pointer, DEFAULT_STREAM)

        self.pointer = int(cu.cuMemAllocFromPoolAsync(max(size, 1), device.pool, DEFAULT_STREAM))
        self._owner = Owner("memory", self.pointer, free, device)
        self._other_streams = other_streams

    def share(self) -> None:
        """Other streams will use this memory, so freeing it must wait for the whole device."""
        self._other_streams[:] = [True]


def constant(device: Device, array: NDArray[Any]) -> Memory:
    """A copy of a dense host array, such as packed weights, that any stream may read from now on."""
    refuse_capture(device)
    memory = Memory(device, array.nbytes)
    memory.share()
    cu.cuMemcpyHtoDAsync(memory.pointer, array.ctypes.data, array.nbytes, DEFAULT_STREAM)
    cu.cuStreamSynchronize(DEFAULT_STREAM)
    return memory


def refuse_capture(device: Device) -> None:
    if device.capturing():
        raise RuntimeError("a layer's first call uploads its weights: make one before capturing a CUDA graph")
