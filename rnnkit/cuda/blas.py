"""The "blas" backend: for each stage of each step, one product and one kernel. It serves every layer."""

import functools
from typing import NamedTuple

import numpy as np

from rnnkit.batch import Batch
from rnnkit.call import Call
from rnnkit.cuda import copies, cublas, kernel, memory, products
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.macros import LAYER_FIELDS, MAX_GATES, arithmetic_dtype, layer_macros
from rnnkit.cuda.parameters import FIELD_COUNT, RECURRENT, Shape
from rnnkit.cuda.preparation import Ready
from rnnkit.cuda.products import Division, Products, Sizes
from rnnkit.cuda.script import Stream
from rnnkit.cuda.stack import Stack, Steps
from rnnkit.cuda.stack_backend import StackBackend
from rnnkit.engine import Plan
from rnnkit.network import Config, Network

_THREADS = 256
_LAYER, _GATES = 8, 3  # microseconds for the launches around a layer's steps, and for a kernel between products


class Stacked:
    """A preparation.Form: each stage's weights with one direction after the other, for one batched product."""

    def __init__(self, network: Network) -> None:
        directions, item_size = network.config.directions, DTYPES[network.config.dtype].size
        sizes = [shape.gates * shape.units * shape.depth * item_size for shape in Shape.of_stages(network)]
        *self.starts, self.size = memory.lay_out(*(directions * size for size in sizes))
        stages = list(zip(self.starts, sizes, strict=True))
        self._copies = [(start + direction * size, size) for direction in range(directions) for start, size in stages]

    def write(self, stream: Stream, stages: list[int], unit_scales: int, target: int) -> None:
        for source, (start, size) in zip(stages[RECURRENT::FIELD_COUNT], self._copies, strict=True):
            copies.fill(stream, target + start, source, size)


class _StepProduct:
    """One stage's, in every direction. A small one is rnnkit's own: the host would take longer to call cuBLAS."""

    def __init__(self, device: Device, config: Config, shape: Shape, backwards: bool) -> None:
        self._config, real, columns = config, arithmetic_dtype(config), shape.gates * shape.units
        self._width, self._depth = (shape.depth, columns) if backwards else (columns, shape.depth)
        self._pitch, self._item_size, self._real_size = shape.depth, DTYPES[config.dtype].size, DTYPES[real].size
        self._multiply = cublas.handle(device).multiply(config.dtype, real, config.tf32, (False, not backwards))
        able = device.capability >= products.LEAST_CAPABILITY
        self._own = Products(device, config.dtype, (False, backwards)) if able else None
        self._quickest = functools.partial(_quickest_product, device, config.dtype, config.tf32, config.directions)

    def run(
        self, stream: Stream, workspace: int, operands: int, weights: int, results: int, rows: int, size: int
    ) -> None:
        """For the first `rows` of each direction's `size`."""
        width, depth, pitch, directions = self._width, self._depth, self._pitch, self._config.directions
        _, division = self._quickest(products.rounded_up(rows), width, depth, pitch)
        if self._own and division:
            left, right = self._item_size * size * depth, self._item_size * width * depth
            target = self._real_size * size * width
            jobs = [
                (operands + i * left, weights + i * right, 0, results + i * target, pitch, width, rows, width, 1)
                for i in range(directions)
            ]
            self._own.run(stream, division, jobs, depth, depth, rounds=False)
        else:
            sizes = (rows, width, depth, depth, pitch, width, False, directions, size)
            self._multiply(stream, workspace, operands, weights, results, *sizes)


class _Kernels(NamedTuple):
    begin: Kernel
    finish: Kernel
    stages: list[Kernel]
    products: list[_StepProduct]


class BlasLoop:
    def __init__(self, device: Device, network: Network) -> None:
        config = network.config
        self._device, self._network, self._shapes = device, network, Shape.of_stages(network)
        self.forms = [Stacked(network)]
        self._directions, self._hidden_size = config.directions, config.hidden_size
        self._real_size = DTYPES[arithmetic_dtype(config)].size
        self._loaded: dict[tuple[bool, bool], _Kernels] = {}

    def steps(self, batch: Batch, records: bool = False) -> Steps:
        return self._steps(batch, backwards=False, records=records)

    def steps_back(self, batch: Batch) -> Steps:
        return self._steps(batch, backwards=True, records=False)

    def shortcut(self, stack: Stack, batch: Batch) -> None:
        return None

    def _steps(self, batch: Batch, backwards: bool, records: bool) -> Steps:
        size, counts, (form,) = batch.size, _running(batch), self.forms
        begin, finish, kernels, multipliers = self._kernels(backwards, records)
        stages = list(zip(kernels, multipliers, form.starts, [shape.units for shape in self._shapes], strict=True))
        everyone = self._grid(size, self._hidden_size)
        state_bytes = memory.aligned(self._directions * size * self._hidden_size * self._real_size)

        def queue(stream: Stream, ready: Ready, layer: tuple[int, ...], workspace: int, scratch: int) -> None:
            by_unit, h, carry, by_gate = (scratch + i * state_bytes for i in range(4))
            results, operands = (by_unit, by_gate) if backwards else (by_gate, by_unit)
            fields, weights = (*layer, results, operands, h, carry), ready.recurrent[form]
            begin.launch(stream, everyone, *fields, 0)
            if backwards:
                before = size  # sequences that have just ended still take their last product
                for step, running in enumerate(counts):
                    for stage_kernel, product, start, units in reversed(stages):
                        stage_kernel.launch(stream, self._grid(before, units), *fields, step)
                        product.run(stream, workspace, operands, weights + start, results, running, size)
                    before = running
                kernels[-1].launch(stream, self._grid(before, self._shapes[-1].units), *fields, len(counts))
            else:
                for step, running in enumerate(counts):
                    for stage_kernel, product, start, units in stages:
                        product.run(stream, workspace, operands, weights + start, results, running, size)
                        stage_kernel.launch(stream, self._grid(running, units), *fields, step)
            finish.launch(stream, everyone, *fields, 0)

        return Steps(queue, (3 + MAX_GATES) * state_bytes, form)

    def _kernels(self, backwards: bool, records: bool) -> _Kernels:
        if (backwards, records) not in self._loaded:
            file, macros = "gate_gradients.cu" if backwards else "gates.cu", layer_macros(self._network, records)
            begin, finish, *stages = (
                Kernel(kernel.function(self._device, file, name, **macros), f"{LAYER_FIELDS}4Pi0P", _THREADS)
                for name in ("begin", "finish", "first_stage", "last_stage")[: 2 + len(self._shapes)]
            )
            multipliers = [_StepProduct(self._device, self._network.config, each, backwards) for each in self._shapes]
            self._loaded[backwards, records] = _Kernels(begin, finish, stages, multipliers)
        return self._loaded[backwards, records]

    def _grid(self, sequences: int, units: int) -> tuple[int, int, int]:
        return -(-sequences * units // _THREADS), self._directions, 1


class BlasBackend(StackBackend):
    def plan(self, call: Call, device: Device) -> Plan:
        return Plan(str(device), "blas", "cuBLAS", "batch", 1, "a product and a kernel for each stage of each step")

    def _make_loop(self, device: Device) -> BlasLoop:
        return BlasLoop(device, self._network)


def least_microseconds(batch: Batch) -> float:
    """For any layer's steps."""
    return _LAYER + batch.steps * 2 * _GATES


def microseconds(device: Device, network: Network, batch: Batch) -> float:
    """An estimate for the steps of one layer, forwards."""
    config, rows, step = network.config, products.rounded_up(batch.mean_running), 0.0
    size, real_size = DTYPES[config.dtype].size, DTYPES[arithmetic_dtype(config)].size
    per_byte = rows * config.directions / cublas.BYTES_IN_MICROSECOND
    for gates, units, depth, _ in Shape.of_stages(network):
        step += _quickest_product(
            device, config.dtype, config.tf32, config.directions, rows, gates * units, depth, depth
        )[0]
        step += _GATES + per_byte * units * (gates + 3) * (size + real_size)
    return _LAYER + per_byte * config.hidden_size * 5 * (size + real_size) + batch.steps * step


@functools.lru_cache(4096)
def _quickest_product(
    device: Device, dtype: str, tf32: bool, directions: int, rows: int, width: int, depth: int, pitch: int
) -> tuple[float, Division | None]:
    """Its microseconds, and its division unless it is cuBLAS's."""
    library = cublas.microseconds(dtype, tf32, rows, width * directions, depth, pitch)
    own = products.divide(device, dtype, Sizes(((rows, width),) * directions, depth))
    return (own.microseconds, own) if own.microseconds < library else (library, None)


def _running(batch: Batch) -> list[int]:
    """How many sequences have each step, as far as the host knows."""
    counts: list[int] = (batch.size - np.bincount(batch.all_lengths).cumsum()[:-1]).tolist()
    return counts
