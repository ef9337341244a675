"""A cuDNN handle, and the calls that are prepared on it."""

import functools
import threading
from collections import defaultdict
from ctypes import byref, c_size_t

from rnnkit._native.cudnn import Forward
from rnnkit.cuda.cudnn import api
from rnnkit.cuda.cudnn.descriptors import Algorithm, Descriptors, Rnn, Shape
from rnnkit.cuda.device import Device
from rnnkit.cuda.owner import Owner

_INFERENCE = 0
# cuDNN 9.19 loses 77 KB of host memory with each handle that is made and destroyed, so released ones are used again.
_idle: defaultdict[Device, list[int]] = defaultdict(list)


def _acquire(device: Device) -> int:
    try:
        return _idle[device].pop()
    except IndexError:
        return api.create_raw("cudnn_handle")


def destroy_idle(device: Device) -> None:
    """Destroy the handles that no cache holds. This waits for the device."""
    while _idle[device]:
        device.release(functools.partial(api.call, "Destroy", _acquire(device)))


class Handle:
    """`lock` gives the handle to one thread, and so to one stream, at a time."""

    def __init__(self, device: Device) -> None:
        if device.capturing():
            raise RuntimeError("a layer's first call sets cuDNN up: make one before capturing a CUDA graph")
        self.lock = threading.Lock()
        self.owner = Owner("cudnn_handle", _acquire(device), _idle[device].append)
        self.no_dropout = api.create("dropout_descriptor", needs=self.owner)
        # Probability 0 needs no generator state, which takes megabytes and is slow to make.
        api.call("SetDropoutDescriptor", self.no_dropout.handle, self.owner.handle, 0, None, 0, 0)

    def weight_space_size(self, rnn_descriptor: Owner) -> int:
        size = c_size_t()
        with self.lock:
            api.call("GetRNNWeightSpaceSize", self.owner.handle, rnn_descriptor.handle, byref(size))
        return size.value


class Entry:
    """One network, batch shape and algorithm, ready to run. Workspace is the caller's, so streams can share it."""

    def __init__(self, handle: Handle, rnn: Rnn, algorithm: Algorithm, shape: Shape) -> None:
        self.algorithm = algorithm
        self.descriptors = made = Descriptors(rnn, algorithm, shape, handle.no_dropout)
        workspace, reserve = c_size_t(), c_size_t()
        with handle.lock:
            arguments = (handle.owner.handle, made.rnn.handle, _INFERENCE, made.x.handle)
            api.call("GetRNNTempSpaceSizes", *arguments, byref(workspace), byref(reserve))
        self.workspace_size = workspace.value
        functions = (api.address("SetStream"), api.address("RNNForward"), api.failure)
        owners = (handle.owner, made.rnn, made.x, made.y, made.h, made.c)
        self.forward = Forward(*functions, handle.lock, owners, handle.weight_space_size(made.rnn), workspace.value)
