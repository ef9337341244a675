"""rnnkit on NVIDIA GPUs. Importing this needs no GPU and loads none of NVIDIA's libraries."""

from typing import Any

from rnnkit import arrays, checks, options
from rnnkit.cuda import copies, dtypes
from rnnkit.cuda import device as devices
from rnnkit.cuda.array import DeviceArray
from rnnkit.cuda.cudnn.cache import CudnnRNNCache
from rnnkit.cuda.cudnn.handle import destroy_idle
from rnnkit.cuda.driver import CudaError
from rnnkit.cuda.libraries import UnavailableError
from rnnkit.cuda.owner import live_handles
from rnnkit.cuda.queue import Queue, ordinal_of

__all__ = [
    "CudaError",
    "CudnnRNNCache",
    "DeviceArray",
    "UnavailableError",
    "asarray",
    "empty_cache",
    "is_available",
    "live_handles",
]


def is_available() -> bool:
    """Whether cuda-python, a driver and a GPU are all there. `python -m rnnkit` says which is not."""
    try:
        return devices.count() > 0
    except UnavailableError:
        return False


def asarray(a: Any, dtype: Any = None, device: Any = "cuda") -> DeviceArray:
    """`a` as a DeviceArray: itself if it already is one of that dtype, otherwise a copy."""
    a = arrays.as_array("a", a)
    arrays.refuse_gradients("a", a)
    name = dtypes.name_of("a", a.dtype)
    if dtype is not None:
        name = checks.choice("dtype", options.dtype_name(dtype), dtypes.DTYPES)
    if options.device_name(device) == "cpu":
        raise ValueError("device: expected 'cuda' or 'cuda:N', got 'cpu'")
    ordinal, on_gpu = devices.ordinal_of(str(device)), arrays.on_gpu(a)
    with Queue(devices.get(ordinal_of(a) if on_gpu and ordinal is None else ordinal)) as queue:
        if isinstance(a, DeviceArray) and queue.view("a", a).dtype == name:
            return a
        result = DeviceArray.empty(queue.device, tuple(a.shape), name)
        if on_gpu:
            copies.copy(queue.device, queue.stream, queue.view("a", a), result.view.pointer, name)
        else:
            copies.upload(queue.device, queue.stream, dtypes.encode(arrays.to_numpy(a), name), result.view.pointer)
        return result


def empty_cache() -> None:
    """Wait for the GPUs in use, and give back what rnnkit keeps for reuse: pooled memory and idle cuDNN handles."""
    for gpu in list(devices.opened.values()):
        destroy_idle(gpu)
        gpu.trim()
