"""The "blas" backend: for each stage of each step, one product and one kernel. It serves every layer."""

import functools
import math
from typing import NamedTuple

import numpy as np

from rnnkit.batch import Batch
from rnnkit.call import Call
from rnnkit.cuda import copies, cublas, kernel, memory
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.macros import H0_FIELD, LAYER_FIELDS, MAX_GATES, arithmetic_dtype, layer_macros
from rnnkit.cuda.parameters import FIELD_COUNT, RECURRENT, Shape
from rnnkit.cuda.preparation import Ready
from rnnkit.cuda.recurrent_product import Costs, RecurrentProduct
from rnnkit.cuda.script import Stream
from rnnkit.cuda.stack import Stack, Steps
from rnnkit.cuda.stack_backend import StackBackend
from rnnkit.engine import Plan
from rnnkit.network import Network

_THREADS = 256
_LAYER, _GATES = 8, 3  # microseconds for the launches around a layer's steps, and for a kernel between products


class Stacked:
    """A preparation.Form: each stage's weights with one direction after the other, for one batched product.

    In 16 bits, zeros fill up both their rows and their columns for cuBLAS.
    """

    def __init__(self, device: Device, network: Network) -> None:
        dtype, directions, shapes = network.config.dtype, network.config.directions, Shape.of_stages(network)
        sizes = [math.prod(Costs.of(device, network.config, each).padded_sizes) * DTYPES[dtype].size for each in shapes]
        *self.starts, self.size = memory.lay_out(*(directions * size for size in sizes))
        stages = list(zip(self.starts, sizes, shapes, strict=True))
        self._copies = [(start + i * size, size, shape) for i in range(directions) for start, size, shape in stages]
        self._padder = copies.RowPadder(device) if DTYPES[dtype].size == 2 else None

    def write(self, stream: Stream, stages: list[int], unit_scales: int, target: int) -> None:
        for source, (start, size, shape) in zip(stages[RECURRENT::FIELD_COUNT], self._copies, strict=True):
            if self._padder:
                self._padder.run(
                    stream, source, target + start, shape.gates * shape.units, shape.depth, shape.depth, size
                )
            else:
                copies.fill(stream, target + start, source, size)


class _Kernels(NamedTuple):
    begin: Kernel
    finish: Kernel
    stages: list[Kernel]
    products: list[RecurrentProduct]


class BlasLoop:
    def __init__(self, device: Device, network: Network) -> None:
        config = network.config
        self._device, self._network, self._shapes = device, network, Shape.of_stages(network)
        self.forms = [Stacked(device, network)]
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
        everyone, lines = self._grid(size, self._hidden_size), self._directions * size
        state_bytes = lines * (self._hidden_size + cublas.ALIGNMENT) * self._real_size
        room_bytes = [each.room_bytes(batch) for each in multipliers]
        *starts, scratch_bytes = memory.lay_out(*[state_bytes] * 3, MAX_GATES * state_bytes, *room_bytes)

        def queue(stream: Stream, ready: Ready, layer: tuple[int, ...], workspace: int, scratch: int) -> None:
            by_unit, h, carry, by_gate, *rooms = (scratch + start for start in starts)
            results, operands = (by_unit, by_gate) if backwards else (by_gate, by_unit)
            fields, stages = (*layer, results, operands, h, carry), []
            for i, (product, shape) in enumerate(zip(multipliers, self._shapes, strict=True)):
                weights, room = ready.recurrent[form] + form.starts[i], room_bytes[i] and rooms[i]
                product.prepare(stream, weights, room)
                launcher = functools.partial(
                    product.launcher, stream, workspace, operands, weights, results, size, room
                )
                stages.append((kernels[i].launch, functools.cache(launcher), shape.units))
            begin.launch(stream, everyone, *fields, 0, 0)
            if backwards:
                before = size  # sequences that have just ended still take their last product
                for step, running in enumerate(counts):
                    for launch, product_of, units in reversed(stages):
                        launch(stream, self._grid(before, units), *fields, 0, step)
                        product_of(running)[0]()
                    before = running
                kernels[-1].launch(stream, self._grid(before, self._shapes[-1].units), *fields, 0, len(counts))
            else:
                is_zero = not layer[H0_FIELD]  # the first operand, and so its product
                for step, running in enumerate(counts):
                    for launch, product_of, units in stages:
                        grid = self._grid(running, units)
                        if is_zero:
                            launch(stream, grid, *layer, 0, operands, h, carry, 0, step)
                            is_zero = False
                        else:
                            multiply, scales = product_of(running)
                            multiply()
                            launch(stream, grid, *fields, scales, step)
            finish.launch(stream, everyone, *fields, 0, 0)

        return Steps(queue, scratch_bytes, form)

    def _kernels(self, backwards: bool, records: bool) -> _Kernels:
        if (backwards, records) not in self._loaded:
            file, macros = "gate_gradients.cu" if backwards else "gates.cu", layer_macros(self._network, records)
            begin, finish, *stages = (
                Kernel(kernel.function(self._device, file, name, **macros), f"{LAYER_FIELDS}5Pi0P", _THREADS)
                for name in ("begin", "finish", "first_stage", "last_stage")[: 2 + len(self._shapes)]
            )
            multipliers = [
                RecurrentProduct(self._device, self._network.config, each, backwards) for each in self._shapes
            ]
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


def microseconds(device: Device, network: Network, batch: Batch, backwards: bool = False) -> float:
    """An estimate for the steps of one layer."""
    config = network.config
    both_sizes = DTYPES[config.dtype].size + DTYPES[arithmetic_dtype(config)].size
    per_number = batch.mean_running * config.directions * both_sizes / cublas.BYTES_IN_MICROSECOND
    between = sum(_GATES + per_number * each.units * (each.gates + 3) for each in Shape.of_stages(network))
    products = sum(
        Costs.of(device, config, each, backwards).of_batch(batch).microseconds for each in Shape.of_stages(network)
    )
    weights = sum(each.gates * each.units * each.depth for each in Shape.of_stages(network)) * config.directions
    stacking = (backwards or network.weights is None) * weights * both_sizes / cublas.BYTES_IN_MICROSECOND
    return _LAYER + stacking + per_number * 5 * config.hidden_size + batch.steps * between + products


def _running(batch: Batch) -> list[int]:
    """How many sequences have each step, as far as the host knows."""
    counts: list[int] = (batch.size - np.bincount(batch.all_lengths).cumsum()[:-1]).tolist()
    return counts
