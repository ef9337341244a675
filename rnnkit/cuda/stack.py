"""What the "fused" and "blas" backends share: layer after layer, one product for the input, then a time loop."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rnnkit.activations import Activation
from rnnkit.batch import Batch
from rnnkit.call import Call
from rnnkit.cuda import cublas, memory
from rnnkit.cuda.backend import BatchKey, Pointers, Prepared
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.input_product import InputProduct, Room, aligned
from rnnkit.cuda.memory import Memory
from rnnkit.cuda.queue import Queue
from rnnkit.cuda.sequences import BATCH_FIELDS, ROW_LIMIT, DeviceBatch, Sequences, Table
from rnnkit.network import CellOptions, Config, Network, Stage

LAYER_FIELDS = f"{BATCH_FIELDS}9P"  # Layer in cuda_src/layer.cuh
MAX_GATES, MAX_CONSTANTS = 4, 3  # as in include/cells.h

Directions = list[list[Stage]]  # one layer's stages, for each direction

_SCRATCH_ALIGNMENT = 256


class Steps(NamedTuple):
    """How one batch's time loops run."""

    # Takes the stream, the layer's index, its LAYER_FIELDS, a workspace for cuBLAS, and the scratch.
    queue: Callable[[int, int, tuple[int, ...], int, int], None]
    scratch_bytes: int


class TimeLoop(Protocol):
    """A network's recurrent weights on the device, with the kernels that use them."""

    def steps(self, batch: Batch) -> Steps: ...

    def shortcut(self, stack: "Stack", batch: Batch) -> "Program | None":
        """A quicker way to run this batch than an input product and a time loop for each layer, if it has one."""


class Stack(NamedTuple):
    """A network on the device."""

    config: Config
    sequences: Sequences
    products: list[InputProduct]
    parameters: list[Memory]
    loop: TimeLoop


class Program(ABC):
    """All that a call can work out from its batch alone."""

    scratch_bytes = 0

    def __init__(self, stack: Stack, batch: Batch) -> None:
        self.stack, self._table = stack, Table(stack.sequences, batch)
        self._table_bytes = aligned(self._table.size, _SCRATCH_ALIGNMENT)

    @abstractmethod
    def run(self, stream: int, scratch: int, batch: DeviceBatch, pointers: tuple[int, ...]) -> None: ...

    def prepared(self) -> Prepared:
        return Prepared(self._queue, self.stack.parameters[0], self._table_bytes + self.scratch_bytes)

    def _queue(
        self,
        stream: int,
        _weights: int,
        workspace: int,
        x: int,
        y: int,
        h0: int,
        h: int,
        c0: int,
        c: int,
        resets: int = 0,
        lengths: int = 0,
        cells: int = 0,
    ) -> None:
        batch = self._table.write(stream, workspace, lengths, resets, y, cells)
        self.run(stream, workspace + self._table_bytes, batch, (x, h0, c0, resets, y, h, c, cells))


class LoopProgram(Program):
    def __init__(self, stack: Stack, batch: Batch) -> None:
        super().__init__(stack, batch)
        config, products, item_size = stack.config, stack.products, DTYPES[stack.config.dtype].size
        # A program outlives its call, so it must not keep the caller's array.
        self._rows, self._steps = batch.rows, stack.loop.steps(batch._replace(device_lengths=None))
        self._h_bytes = config.directions * batch.size * config.state_widths[0] * item_size
        self._c_bytes = config.directions * batch.size * config.hidden_size * item_size
        # The scratch is laid out as a Room. The input's parts are done with when the time loop starts in their place.
        results = cublas.WORKSPACE_BYTES
        scales = results + aligned(self._rows * products[0].pitch * item_size, _SCRATCH_ALIGNMENT)
        rest = scales + aligned(4 * self._rows, _SCRATCH_ALIGNMENT)
        self._offsets = results, scales, rest
        parts_bytes = max(products[0].parts_bytes(self._rows), products[-1].parts_bytes(self._rows))
        self.scratch_bytes = rest + max(parts_bytes, self._steps.scratch_bytes)

    def run(self, stream: int, scratch: int, batch: DeviceBatch, pointers: tuple[int, ...]) -> None:
        x, h0, c0, _, y, h, c, cells = pointers
        _, _, products, parameters, _ = self.stack
        results, scales, rest = self._offsets
        room = Room(scratch, scratch + results, scratch + scales, scratch + rest)
        for index, product in enumerate(products):
            # y can hold every layer's output: its product is complete before the next layer writes there.
            scales = product.run(stream, y if index else x, self._rows, room)
            h_at, c_at = index * self._h_bytes, index * self._c_bytes
            states = (h0 and h0 + h_at, c0 and c0 + c_at, h + h_at, c and c + c_at)
            own_cells = cells if product is products[-1] else 0
            layer = (*batch, room.results, scales, parameters[index].pointer, *states, y, own_cells)
            self._steps.queue(stream, index, layer, scratch, room.parts)


class StackBackend(ABC):
    """A backend that puts its network on the device at the first call."""

    def __init__(self, network: Network) -> None:
        self._network, self._config = network, network.config
        self._stack: Stack | None = None
        self._latest: tuple[BatchKey, Prepared] | None = None
        self._lock = threading.Lock()

    @abstractmethod
    def _make_loop(self, device: Device, layers: list[Directions]) -> TimeLoop: ...

    def refusal(self, call: Call, device: Device) -> str | None:
        if self._config.dtype == "bfloat16" and device.capability < 80:
            return "needs compute capability 8.0 for bfloat16"
        return f"takes at most {ROW_LIMIT} rows" if call.batch.rows > ROW_LIMIT else None

    def run(self, call: Call, queue: Queue, pointers: Pointers) -> None:
        batch, key = call.batch, BatchKey.of(call.batch)
        with self._lock:
            self._stack = stack = self._stack or self._upload(queue.device)
            prepared = self.prepared(key) or (stack.loop.shortcut(stack, batch) or LoopProgram(stack, batch)).prepared()
            self._latest = key, prepared
        x, h0, c0, resets, y, h, c, cells = pointers
        lengths = queue.read("lengths", batch.device_lengths, "float64", alignment=8) if key.has_device_lengths else 0
        prepared.run(
            queue.stream, 0, queue.scratch(prepared.workspace_size), x, y, h0, h, c0, c, resets, lengths, cells
        )

    def prepared(self, key: BatchKey) -> Prepared | None:
        latest = self._latest
        return latest[1] if latest is not None and latest[0] == key else None

    def load(self, network: Network) -> None:
        with self._lock:
            self._network, self._stack, self._latest = network, None, None

    def close(self) -> None:
        with self._lock:
            self._stack = self._latest = None

    def _upload(self, device: Device) -> Stack:
        memory.refuse_capture(device)
        config, stages = self._config, self._network.stages
        layers = [[stages(index, each) for each in range(config.directions)] for index in range(config.num_layers)]
        products = [InputProduct(device, _input_weights(each), config.dtype, config.tf32) for each in layers]
        parameters = [memory.constant(device, _parameters(config, each)) for each in layers]
        return Stack(config, Sequences(device, config), products, parameters, self._make_loop(device, layers))


def arithmetic_dtype(config: Config) -> str:
    return "float64" if config.dtype == "float64" else "float32"


def layer_macros(config: Config, stages: list[Stage]) -> dict[str, object]:
    """What cuda_src/layer.cuh is specialised by. All layers of a network have the same."""
    input_gates = sum(len(stage.input) for stage in stages if stage.input is not None)
    return {
        "STORED": DTYPES[config.dtype].c_name,
        "HIDDEN": config.hidden_size,
        "OUTPUT": config.state_widths[0],
        "DIRECTIONS": config.directions,
        "REVERSE": config.reverse,
        "STAGES": len(stages),
        "FIRST_EQUATION": stages[0].equation,
        "LAST_EQUATION": stages[-1].equation,
        "FIRST_OPTIONS": _options_literal(config.cell_options[0]),
        "LAST_OPTIONS": _options_literal(config.cell_options[-1]),
        "SAME_OPTIONS": config.cell_options[0] == config.cell_options[-1],
        "INPUT_PITCH": aligned(config.directions * input_gates * config.hidden_size),
    }


def _options_literal(options: CellOptions) -> str:
    def activation(f: Activation) -> str:
        return f"{{{f.name.upper()},real({f.alpha!r}),real({f.beta!r})}}"

    clipped = options.clip is not None and options.clip < np.inf
    flags = (clipped, options.peepholes, options.coupled_gates, options.origin_mode)
    fields = [*map(activation, (options.gate, options.candidate, options.cell)), *(str(flag).lower() for flag in flags)]
    return f"CellOptions{{{','.join(fields)},real({options.clip if clipped else 0!r})}}"


def _input_weights(directions: Directions) -> NDArray[Any]:
    """[directions * stages * hidden * gates, input]: a unit's gates lie together, to be loaded as one."""
    inputs = [stage.input for stages in directions for stage in stages if stage.input is not None]
    return np.concatenate([each.swapaxes(0, 1).reshape(-1, each.shape[-1]) for each in inputs])


def _parameters(config: Config, directions: Directions) -> NDArray[Any]:
    shape = (len(directions), len(directions[0]), MAX_GATES + MAX_CONSTANTS, config.hidden_size)
    table = np.zeros(shape, arithmetic_dtype(config))
    for direction, stages in enumerate(directions):
        for index, stage in enumerate(stages):
            for first, values in ((0, stage.bias), (MAX_GATES, stage.constants)):
                if values is not None:
                    table[direction, index, first : first + len(values)] = values
    return table
