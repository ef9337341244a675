"""The "blas" backend: for each stage of each step, one cuBLAS product and one kernel. It serves every layer."""

import numpy as np

from rnnkit.batch import Batch
from rnnkit.call import Call
from rnnkit.cuda import cublas, dtypes, kernel, memory
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.input_product import aligned
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.stack import (
    LAYER_FIELDS,
    MAX_GATES,
    Directions,
    Stack,
    StackBackend,
    Steps,
    arithmetic_dtype,
    layer_macros,
)
from rnnkit.engine import Plan
from rnnkit.network import Config

_THREADS = 256


class BlasLoop:
    def __init__(self, device: Device, config: Config, layers: list[Directions]) -> None:
        stages = layers[0][0]
        macros = layer_macros(config, stages)
        self._begin, self._finish, *self._stage_kernels = (
            Kernel(kernel.function(device, "gates.cu", name, **macros), f"{LAYER_FIELDS}4Pi0P", _THREADS)
            for name in ("begin", "finish", "first_stage", "last_stage")[: 2 + len(stages)]
        )
        self._shapes = [stage.recurrent.shape for stage in stages]
        self._weights = [
            [
                memory.constant(device, dtypes.encode(np.stack([each.recurrent for each in stage]), config.dtype))
                for stage in zip(*directions, strict=True)
            ]
            for directions in layers
        ]
        self._multiply = cublas.handle(device).multiply(config.dtype, arithmetic_dtype(config), config.tf32)
        self._directions, self._hidden_size = config.directions, config.hidden_size
        self._real_size = DTYPES[arithmetic_dtype(config)].size

    def steps(self, batch: Batch) -> Steps:
        state_bytes = aligned(self._directions * batch.size * self._hidden_size * self._real_size, 256)
        everyone = self._grid(batch.size, self._hidden_size)

        def queue(stream: int, index: int, layer: tuple[int, ...], workspace: int, scratch: int) -> None:
            operands, h, carry, products = (scratch + i * state_bytes for i in range(4))
            fields = (*layer, products, operands, h, carry)
            stages = list(zip(self._stage_kernels, self._weights[index], self._shapes, strict=True))
            self._begin.launch(stream, everyone, *fields, 0)
            for step, running in enumerate(_running(batch)):
                for stage_kernel, weights, (gates, units, depth) in stages:
                    sizes = (running, gates * units, depth, depth, gates * units, False, self._directions, batch.size)
                    self._multiply(stream, workspace, operands, weights.pointer, products, *sizes)
                    stage_kernel.launch(stream, self._grid(running, units), *fields, step)
            self._finish.launch(stream, everyone, *fields, 0)

        return Steps(queue, (3 + MAX_GATES) * state_bytes)

    def shortcut(self, stack: Stack, batch: Batch) -> None:
        return None

    def _grid(self, sequences: int, units: int) -> tuple[int, int, int]:
        return -(-sequences * units // _THREADS), self._directions, 1


class BlasBackend(StackBackend):
    def plan(self, call: Call, device: Device) -> Plan:
        return Plan(str(device), "blas", "cuBLAS", "batch", 1, "a product and a kernel for each stage of each step")

    def _make_loop(self, device: Device, layers: list[Directions]) -> BlasLoop:
        return BlasLoop(device, self._config, layers)


def _running(batch: Batch) -> list[int]:
    """How many sequences have each step, as far as the host knows."""
    counts: list[int] = (batch.size - np.bincount(batch.all_lengths).cumsum()[:-1]).tolist()
    return counts
