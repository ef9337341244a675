"""The gradients of a recorded call on the GPU: reads the caller's arrays, and gives results in the library of x."""

import math

from rnnkit.arrays import Array
from rnnkit.call import Call
from rnnkit.cuda import copies
from rnnkit.cuda.backend import Pointers, Tape
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.queue import Queue
from rnnkit.engine import Derivatives
from rnnkit.network import Config


class CudaRecording:
    """A call without rows has no tape."""

    def __init__(
        self, config: Config, shapes: tuple[tuple[int, ...], ...], call: Call, queue: Queue, tape: Tape | None
    ) -> None:
        self._config, self._shapes, self._queue, self._tape = config, shapes, queue, tape
        self._x_shape, self._weights = tuple(call.x.shape), call.weights
        self._state_shapes = tuple([(*call.state_lead, width) for width in config.state_widths])

    def __call__(
        self, dy: Array | None, dstate: tuple[Array | None, ...], dcells: Array | None, x: bool, weights: bool
    ) -> Derivatives:
        dtype, tape = self._config.dtype, self._tape
        with self._queue.again() as queue:
            given = zip(("dy", "dcells", "dstate", "dstate"), (dy, dcells, *dstate, None), strict=False)
            y, cells, h, c = [0 if array is None else queue.read(name, array, dtype) for name, array in given]
            dx, dx_pointer = queue.empty(self._x_shape, dtype) if x else (None, 0)
            state, state_pointers = queue.empty_each(self._state_shapes, dtype)
            parameters, targets = queue.empty_each(self._shapes, dtype) if weights else ([], [])
            if tape is None:
                sources = [h, c][: len(state)] + [0] * len(parameters)
                for array, target, source in zip(state + parameters, state_pointers + targets, sources, strict=True):
                    copies.fill(queue.stream, target, source, math.prod(array.shape) * DTYPES[dtype].size)
            else:
                h0, c0, *_ = *state_pointers, 0
                gradients = Pointers(dx_pointer, h0, c0, 0, y, h, c, cells)
                tape.backward(queue, gradients, self._weights, targets and [*targets, 0])
                if queue.stream != self._queue.stream:  # the tape's allocator knows only of the forward call's
                    queue.device.keep_until_done(queue.stream, tape.memory)
            return Derivatives(
                None if dx is None else queue.result(dx),
                list(map(queue.result, state)),
                list(map(queue.result, parameters)) if weights else None,
            )
