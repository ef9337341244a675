"""The part of the "fused" and "blas" backends that does not depend on their time loop."""

import threading
from abc import ABC, abstractmethod

from rnnkit.batch import Batch
from rnnkit.call import Call
from rnnkit.cuda import memory, parameters
from rnnkit.cuda.backend import BatchKey, Pointers, Prepared, Tape
from rnnkit.cuda.device import Device
from rnnkit.cuda.program import LoopProgram
from rnnkit.cuda.queue import Queue
from rnnkit.cuda.sequences import ROW_LIMIT
from rnnkit.cuda.stack import Stack, TimeLoop
from rnnkit.cuda.training.program import Trainer, TrainingProgram
from rnnkit.engine import Dropout
from rnnkit.network import Network


class StackBackend(ABC):
    """A backend that puts its network on the device at the first call."""

    def __init__(self, network: Network) -> None:
        self._network, self._config = network, network.config
        self._stack: Stack | None = None
        self._latest: tuple[BatchKey, Prepared] | None = None
        self._trainer: Trainer | None = None
        self._latest_training: tuple[BatchKey, TrainingProgram] | None = None
        self._lock = threading.Lock()

    @abstractmethod
    def _make_loop(self, device: Device) -> TimeLoop: ...

    def refusal(self, call: Call, device: Device, trains: bool = False) -> str | None:
        if self._config.dtype == "bfloat16" and device.capability < 80:
            return "needs compute capability 8.0 for bfloat16"
        return f"takes at most {ROW_LIMIT} rows" if call.batch.rows > ROW_LIMIT else None

    def run(self, call: Call, queue: Queue, pointers: Pointers) -> None:
        key = BatchKey.of(call.batch)
        with self._lock:
            prepared = self.prepared(key)
            if prepared is None:
                stack = self._opened(queue.device)
                prepared = (stack.loop.shortcut(stack, call.batch) or LoopProgram(stack, call.batch)).prepared()
                self._latest = key, prepared
        x, h0, c0, resets, y, h, c, cells = pointers
        weights, lengths = parameters.read(queue, self._network, call.weights), _device_lengths(queue, call.batch)
        prepared.run(
            queue.stream, weights, queue.scratch(prepared.workspace_size), x, y, h0, h, c0, c, resets, lengths, cells
        )

    def record(self, call: Call, queue: Queue, pointers: Pointers, dropout: Dropout) -> Tape:
        key = BatchKey.of(call.batch)
        with self._lock:
            if self._latest_training is None or self._latest_training[0] != key:
                self._trainer = self._trainer or Trainer(self._opened(queue.device))
                self._latest_training = key, TrainingProgram(self._trainer, call.batch)
            program = self._latest_training[1]
        return program.record(queue, pointers, _device_lengths(queue, call.batch), call.weights, dropout)

    def prepared(self, key: BatchKey) -> Prepared | None:
        latest = self._latest
        return latest[1] if latest is not None and latest[0] == key else None

    def load(self, network: Network) -> None:
        with self._lock:
            self._network = network
            self._forget()

    def close(self) -> None:
        with self._lock:
            self._forget()

    def _forget(self) -> None:
        self._stack = self._latest = self._trainer = self._latest_training = None

    def _opened(self, device: Device) -> Stack:
        if self._stack is None:
            memory.refuse_capture(device)
            self._stack = Stack(device, self._network, self._make_loop(device))
        return self._stack


def _device_lengths(queue: Queue, batch: Batch) -> int:
    return 0 if batch.device_lengths is None else queue.read("lengths", batch.device_lengths, "float64", alignment=8)
