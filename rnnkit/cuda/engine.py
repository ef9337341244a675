"""Runs a network on one GPU: reads the caller's arrays, picks a backend, and gives results in the same library."""

import math
from collections.abc import Callable
from typing import Any

from rnnkit.arrays import Array
from rnnkit.call import Call, Result
from rnnkit.cuda import device as devices
from rnnkit.cuda.backend import Backend, Pointers
from rnnkit.cuda.cudnn.backend import CudnnBackend
from rnnkit.cuda.cudnn.cache import CudnnRNNCache
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.queue import Queue, queue_for
from rnnkit.engine import Plan
from rnnkit.network import Network

# "auto" takes the first that can serve a call.
BACKENDS: dict[str, Callable[[Network], Backend]] = {
    "cudnn": CudnnBackend,
}


class CudaEngine:
    def __init__(self, network: Network) -> None:
        self._config = config = network.config
        if config.backend not in ("auto", *BACKENDS):
            raise ValueError(f"backend: expected one of {('auto', *BACKENDS)} on the GPU, got {config.backend!r}")
        self._backends = {name: make(network) for name, make in BACKENDS.items()}
        self._allowed = [(name, each) for name, each in self._backends.items() if config.backend in ("auto", name)]
        self._ordinal = devices.ordinal_of(config.device)  # plain "cuda" is settled by the first call

    @property
    def cudnn_cache(self) -> CudnnRNNCache:
        backend = self._backends["cudnn"]
        assert isinstance(backend, CudnnBackend)
        return backend.cache

    def forward(self, call: Call) -> Result:
        config, dtype = self._config, self._config.dtype
        with self._queue(call.x) as queue:
            backend = self._backend(call, queue.device)
            x = queue.read("x", call.x, dtype)
            h0, c0, *_ = *(queue.read("state", part, dtype) for part in call.state or ()), 0, 0
            resets = 0 if call.resets is None else queue.read("resets", call.resets, "bool")
            lead = tuple(call.x.shape[:-1])
            y, y_pointer = queue.empty((*lead, config.output_size), dtype)
            state, finals = zip(*(queue.empty((*call.state_lead, w), dtype) for w in config.state_widths), strict=True)
            cells, cells_pointer = None, 0
            if call.return_cells:
                cells, cells_pointer = queue.empty((*lead, config.directions * config.hidden_size), dtype)
            if call.batch.rows:
                h, c, *_ = *finals, 0
                backend.run(call, queue, Pointers(x, h0, c0, resets, y_pointer, h, c, cells_pointer))
            else:
                for final, initial, width in zip(finals, (h0, c0), config.state_widths, strict=False):
                    queue.fill(final, initial, math.prod(call.state_lead) * width * DTYPES[dtype].size)
            return Result(
                queue.result(y), tuple(map(queue.result, state)), None if cells is None else queue.result(cells)
            )

    def quick_step(self, x: Any, state: Any) -> tuple[Any, Any] | None:
        return None

    def plan(self, call: Call) -> Plan:
        with self._queue(call.x) as queue:
            return self._backend(call, queue.device).plan(call, queue.device)

    def load(self, network: Network) -> None:
        for backend in self._backends.values():
            backend.load(network)

    def close(self) -> None:
        for backend in self._backends.values():
            backend.close()

    def _queue(self, x: Array) -> Queue:
        queue = queue_for(x, self._ordinal)
        if self._ordinal is None:
            self._ordinal = queue.device.ordinal
        if queue.device.ordinal != self._ordinal:
            raise ValueError(f"x: expected an array on cuda:{self._ordinal}, like the layer, got one on {queue.device}")
        return queue

    def _backend(self, call: Call, device: Device) -> Backend:
        for _, backend in self._allowed:
            if backend.refusal(call, device) is None:
                return backend
        reasons = "; ".join(f"{name!r} {backend.refusal(call, device)}" for name, backend in self._allowed)
        raise ValueError(f"backend: expected one that can serve this call, but {reasons}")
