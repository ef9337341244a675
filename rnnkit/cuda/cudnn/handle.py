"""A cuDNN handle, and the calls that are prepared on it."""

import functools
import threading
from collections import defaultdict
from collections.abc import Sequence
from ctypes import byref, c_size_t

from rnnkit._native.cudnn import Forward
from rnnkit.cuda.cudnn import api
from rnnkit.cuda.cudnn.descriptors import Algorithm, Descriptors, Rnn, Shape
from rnnkit.cuda.device import Device
from rnnkit.cuda.driver import cu
from rnnkit.cuda.owner import Owner

_INFERENCE, _TRAINING = 0, 1
_ADD = 0  # to the weights' gradient: cuDNN refuses to set it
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

    def temporary_sizes(self, made: Descriptors, mode: int) -> tuple[int, int]:
        """Of the workspace and of the reserve."""
        workspace, reserve = c_size_t(), c_size_t()
        with self.lock:
            arguments = (self.owner.handle, made.rnn.handle, mode, made.x.handle)
            api.call("GetRNNTempSpaceSizes", *arguments, byref(workspace), byref(reserve))
        return workspace.value, reserve.value


class Entry:
    """One network, batch shape and algorithm, ready to run. Workspace is the caller's, so streams can share it."""

    def __init__(self, handle: Handle, rnn: Rnn, algorithm: Algorithm, shape: Shape) -> None:
        self.algorithm = algorithm
        self.descriptors = made = Descriptors(rnn, algorithm, shape, handle.no_dropout)
        self.workspace_size, _ = handle.temporary_sizes(made, _INFERENCE)
        functions = (api.address("SetStream"), api.address("RNNForward"), api.failure)
        owners = (handle.owner, made.rnn, made.x, made.y, made.h, made.c)
        self.forward = Forward(*functions, handle.lock, owners, handle.weight_space_size(made.rnn), self.workspace_size)


class TrainingEntry:
    """The same for training. The reserve is the caller's too, as each forward call needs its own."""

    def __init__(self, handle: Handle, rnn: Rnn, algorithm: Algorithm, shape: Shape) -> None:
        self.descriptors = made = Descriptors(rnn, algorithm, shape, handle.no_dropout)
        self.workspace_size, self.reserve_size = handle.temporary_sizes(made, _TRAINING)
        self._handle, self._weights_size = handle, handle.weight_space_size(made.rnn)
        self._handles = [owner.handle for owner in (handle.owner, made.rnn, made.x, made.y, made.h, made.c)]

    def forward(self, stream: int, weights: int, workspace: int, reserve: int, *arrays: int) -> None:
        """`arrays` are x, y, h0, h, c0 and c."""
        (handle, rnn, of_x, of_y, of_h, of_c), (x, y, h0, h, c0, c) = self._handles, arrays
        spaces = (self._weights_size, weights, self.workspace_size, workspace, self.reserve_size, reserve)
        with self._handle.lock:
            api.call("SetStream", handle, stream)
            api.call("RNNForward", handle, rnn, _TRAINING, 0, of_x, x, of_y, y, of_h, h0, h, of_c, c0, c, *spaces)

    def backward(
        self,
        stream: int,
        weights: int,
        workspace: int,
        reserve: int,
        arrays: Sequence[int],
        gradients: Sequence[int],
        dweights: int,
    ) -> None:
        """`arrays` are x, y, h0 and c0, and `gradients` those of y, x, h, h0, c and c0. The weights' may be 0."""
        (handle, rnn, of_x, of_y, of_h, of_c), (x, y, h0, c0) = self._handles, arrays
        dy, dx, dh, dh0, dc, dc0 = gradients
        spaces, size = (self.workspace_size, workspace, self.reserve_size, reserve), self._weights_size
        with self._handle.lock:
            api.call("SetStream", handle, stream)
            states = (of_h, h0, dh, dh0, of_c, c0, dc, dc0)
            api.call("RNNBackwardData_v8", handle, rnn, 0, of_y, y, dy, of_x, dx, *states, size, weights, *spaces)
            if dweights:
                cu.cuMemsetD8Async(dweights, 0, size, stream)
                api.call(
                    "RNNBackwardWeights_v8", handle, rnn, _ADD, 0, of_x, x, of_h, h0, of_y, y, size, dweights, *spaces
                )
