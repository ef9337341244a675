"""Runs a network on one GPU: reads the caller's arrays, picks a backend, and gives results in the same library."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rnnkit._native.tensors import Repeat
from rnnkit.arrays import Array
from rnnkit.batch import Layout
from rnnkit.call import Call, Result
from rnnkit.cuda import auto, copies, driver
from rnnkit.cuda import device as devices
from rnnkit.cuda.backend import Backend, BatchKey, Pointers
from rnnkit.cuda.blas import BlasBackend
from rnnkit.cuda.cudnn.backend import CudnnBackend
from rnnkit.cuda.cudnn.cache import CudnnRNNCache
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.fused.backend import FusedBackend
from rnnkit.cuda.queue import Queue, TorchQueue, queue_for
from rnnkit.cuda.training.recording import CudaRecording
from rnnkit.engine import Dropout, Plan, Recording
from rnnkit.network import Network

# In the order in which auto.py considers them.
BACKENDS: dict[str, Callable[[Network], Backend]] = {
    "fused": FusedBackend,
    "blas": BlasBackend,
    "cudnn": CudnnBackend,
}

type Quick = Callable[..., tuple[Any, Any] | None]
type Counts = tuple[Layout, int, list[int]]  # with the number of sequences, and their lengths or packed batch sizes


class _Last(NamedTuple):
    """The form of the last call on PyTorch's tensors and, once it has come twice, the quick way to repeat it."""

    form: object = None
    repeat: Repeat | None = None
    counts: Counts | None = None


class CudaEngine:
    def __init__(self, network: Network) -> None:
        self._config = config = network.config
        if config.backend not in ("auto", *BACKENDS):
            raise ValueError(f"backend: expected one of {('auto', *BACKENDS)} on the GPU, got {config.backend!r}")
        self._outline = dataclasses.replace(network, weights=network.weights and {})  # which no `load` changes
        self._backends = {name: make(network) for name, make in BACKENDS.items()}
        self._allowed = [(name, each) for name, each in self._backends.items() if config.backend in ("auto", name)]
        self._ordinal = devices.ordinal_of(config.device)  # plain "cuda" is settled by the first call
        self._shapes, self._last = network.shape_list, _Last()
        self.quick_step: Quick = _not_yet
        self.quick_call: Quick = _not_yet

    @property
    def cudnn_cache(self) -> CudnnRNNCache:
        backend = self._backends["cudnn"]
        assert isinstance(backend, CudnnBackend)
        return backend.cache

    def forward(self, call: Call) -> Result:
        batch, last = call.batch, self._last
        form = (BatchKey.of(batch), call.state_lead, call.x.ndim, call.resets is None, call.return_cells)
        repeat = last.repeat if form == last.form else None
        if repeat is not None and (
            done := repeat.run(call.x, call.state, call.resets, batch.device_lengths, call.weights)
        ):
            return Result(*done, None)
        with self._queue(call.x) as queue:
            backend = self._backend(call, queue.device)
            result, pointers = self._arrays(call, queue)
            if batch.rows:
                backend.run(call, queue, pointers)
            if repeat is None and isinstance(queue, TorchQueue) and not call.return_cells:
                again = (self._repeat(backend, call, result, queue), _counts(call)) if form == last.form else ()
                self._last = _Last(form, *again)
            return _finished(result, queue)

    def quick_lengths(self, counts: Counts, x: Any, state: Any, weights: Any) -> tuple[Any, Any] | None:
        """As `quick_call`, for a call that repeats the last one's lengths. A state is a tuple."""
        _, repeat, last = self._last
        return repeat.run(x, state, None, None, weights) if repeat is not None and counts == last else None

    def record(self, call: Call, dropout: Dropout) -> tuple[Result, Recording]:
        with self._queue(call.x) as queue:
            backend = self._backend(call, queue.device, trains=True)
            result, pointers = self._arrays(call, queue)
            tape = backend.record(call, queue, pointers, dropout) if call.batch.rows else None
            return _finished(result, queue), CudaRecording(self._config, self._shapes, call, queue, tape)

    def plan(self, call: Call) -> Plan:
        with self._queue(call.x) as queue:
            return self._backend(call, queue.device).plan(call, queue.device)

    def load(self, network: Network) -> None:
        for backend in self._backends.values():
            backend.load(network)

    def close(self) -> None:
        self._last, self.quick_step, self.quick_call = _Last(), _not_yet, _not_yet
        for backend in self._backends.values():
            backend.close()

    def _queue(self, x: Array) -> Queue:
        queue = queue_for(x, self._ordinal)
        if self._ordinal is None:
            self._ordinal = queue.device.ordinal
        if queue.device.ordinal != self._ordinal:
            raise ValueError(f"x: expected an array on cuda:{self._ordinal}, like the layer, got one on {queue.device}")
        return queue

    def _backend(self, call: Call, device: Device, trains: bool = False) -> Backend:
        able = (each for _, each in self._allowed if each.refusal(call, device, trains) is None)
        if backend := auto.quickest(self._outline, call.batch, device, trains, able):
            return backend
        reasons = "; ".join(f"{name!r} {backend.refusal(call, device, trains)}" for name, backend in self._allowed)
        raise ValueError(f"backend: expected one that can serve this call, but {reasons}")

    def _arrays(self, call: Call, queue: Queue) -> tuple[Result, Pointers]:
        """The results are still to be written, and passed through `_finished`."""
        config, dtype, lead = self._config, self._config.dtype, tuple(call.x.shape[:-1])
        x = queue.read("x", call.x, dtype)
        resets = 0 if call.resets is None else queue.read("resets", call.resets, "bool", alignment=1)
        y, y_pointer = queue.empty((*lead, config.output_size), dtype)
        cells, cells_pointer = None, 0
        if call.return_cells:
            cells, cells_pointer = queue.empty((*lead, config.directions * config.hidden_size), dtype)
        state, initial, final = [], [0, 0], [0, 0]
        for part, width in enumerate(config.state_widths):
            array, final[part] = queue.empty((*call.state_lead, width), dtype)
            state.append(array)
            if call.state is not None:
                initial[part] = queue.read("state", call.state[part], dtype)
        if not call.batch.rows:
            for part, width in enumerate(config.state_widths):
                size = math.prod(call.state_lead) * width * DTYPES[dtype].size
                copies.fill(queue.stream, final[part], initial[part], size)
        pointers = Pointers(x, initial[0], initial[1], resets, y_pointer, final[0], final[1], cells_pointer)
        return Result(y, tuple(state), cells), pointers

    def _repeat(self, backend: Backend, call: Call, result: Result, queue: Queue) -> Repeat:
        context = (driver.address("cuCtxGetCurrent"), int(queue.device.context))
        repeat = Repeat(backend, BatchKey.of(call.batch), *context, call.x, result.y, result.state, self._shapes)
        if call.batch.all_equal and call.resets is None:
            if call.x.ndim == len(call.state_lead):  # sequences have one axis more
                self.quick_step = repeat.quick
            elif (call.batch.layout == "batch_major") == (self._config.batch_first and call.x.ndim == 3):
                self.quick_call = repeat.quick
        return repeat


def _counts(call: Call) -> Counts | None:
    batch = call.batch
    if batch.lengths is None or call.resets is not None:
        return None
    counts = batch.lengths if batch.step_offsets is None else np.diff(batch.step_offsets)
    return batch.layout, batch.size, counts.tolist()


def _finished(result: Result, queue: Queue) -> Result:
    y, state, cells = result
    return Result(queue.result(y), tuple(map(queue.result, state)), None if cells is None else queue.result(cells))


def _not_yet(x: Any, state: Any, weights: Any = None, threads: int | None = None) -> None:
    return None
