"""A single step, as in streaming: one launch of cuda_src/step.cu for each stage of each layer."""

import functools
from typing import TypeAlias

from rnnkit.batch import Batch
from rnnkit.cuda import kernel, memory, products
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.fused.layout import LANES
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.macros import LAYER_FIELDS, arithmetic_dtype, layer_macros
from rnnkit.cuda.memory import ceil
from rnnkit.cuda.parameters import STAGE_FIELDS, Addresses, Shape
from rnnkit.cuda.products import Tile
from rnnkit.cuda.program import Program, States
from rnnkit.cuda.sequences import DeviceBatch
from rnnkit.cuda.stack import Stack
from rnnkit.network import Config, Network

# By stage and tile. Without a tile, a warp takes each unit of each sequence.
Kernels: TypeAlias = dict[tuple[int, Tile | None], Kernel]

_WARPS = 4
_MOST_FOR_WARPS = 65535  # sequences: a grid's limit
# For warps, as fitted on Hopper: microseconds to start, and for each element of the depth.
_START, _DEEPER = 1.5, 0.004
_MULTIPLICATIONS, _LEAST_WORK = 1.5e6, 512  # in a microsecond; and of a unit, as a warp takes as long for less


def serves(config: Config, batch: Batch) -> bool:
    return batch.steps == 1 and batch.all_equal and config.directions == 1 and not config.reverse


def load(device: Device, network: Network) -> Kernels:
    macros, stages = layer_macros(network, may_be_packed=False), len(network.layout)
    fields = f"{LAYER_FIELDS}4P{STAGE_FIELDS * stages}i"

    def one(key: tuple[int, Tile | None]) -> Kernel:
        stage, tile = key
        own = tile.macros() if tile else {"TILE": 0}
        function = kernel.function(device, "step.cu", "step", STAGE=stage, **macros, **own)
        return Kernel(function, fields, *((products.THREADS, tile.shared_bytes) if tile else (LANES * _WARPS, 0)))

    keys = [(stage, tile) for stage in range(stages) for tile in (None, *products.plain_tiles(network.config.dtype))]
    return dict(zip(keys, kernel.load_each(device, one, keys), strict=True))


def microseconds(device: Device, network: Network, sequences: int) -> float:
    """An estimate, for the average layer."""
    layers = _choices(device, network, sequences)
    return sum(time for stages in layers for time, _ in stages) / len(layers)


def describe(device: Device, network: Network, sequences: int) -> str:
    _, tile = _choices(device, network, sequences)[0][0]
    return f"tiles of {tile.size} sequences" if tile else "a warp for each unit of each sequence"


class StepProgram(Program):
    def __init__(self, stack: Stack, batch: Batch, kernels: Kernels) -> None:
        super().__init__(stack, batch)
        config, shapes = stack.config, Shape.of_stages(stack.network)
        self._states = States(config, batch)
        self._layers = [
            [(kernels[index, tile], _grid(shapes[index], tile, batch.size)) for index, (_, tile) in enumerate(stages)]
            for stages in _choices(stack.device, stack.network, batch.size)
        ]
        between = (len(shapes) - 1) * batch.size * config.hidden_size * DTYPES[arithmetic_dtype(config)].size
        *self._between, self.scratch_bytes = memory.lay_out(between, between, between)

    def run(self, stream: int, weights: Addresses, scratch: int, batch: DeviceBatch, pointers: tuple[int, ...]) -> None:
        stack, (x, h0, c0, _, y, h, c, cells) = self.stack, pointers
        between, weights = [scratch + start for start in self._between], stack.own.addresses if stack.own else weights
        for index, stages in enumerate(self._layers):
            states = self._states.of_layer(index, h0, c0, h, c)
            own = (x, *between, *stack.places.of_layer(index, weights), stack.config.layer_input_size(index))
            for stage, grid in stages:
                stage.launch(stream, grid, *batch, 0, 0, 0, *states, y, cells, 0, 0, *own)
            x = states[2]  # each layer overwrites y and cells, so the next one reads h


def _choices(device: Device, network: Network, sequences: int) -> list[list[tuple[float, Tile | None]]]:
    """The microseconds and the tile of each stage of each layer."""
    config, shapes = network.config, Shape.of_stages(network)
    return [
        [
            _quickest(device, config.dtype, shape, config.layer_input_size(layer) if stage.input else 0, sequences)
            for stage, shape in zip(network.layout, shapes, strict=True)
        ]
        for layer in range(config.num_layers)
    ]


@functools.lru_cache(4096)
def _quickest(device: Device, dtype: str, shape: Shape, input_size: int, sequences: int) -> tuple[float, Tile | None]:
    times: list[tuple[float, Tile | None]] = []
    for tile in products.plain_tiles(dtype):
        chunks = ceil(input_size, tile.chunk) + ceil(shape.depth, tile.chunk) + 1
        times.append((tile.microseconds(_grid(shape, tile, sequences)[0], chunks, device.multiprocessors), tile))
    if sequences <= _MOST_FOR_WARPS:
        depth = input_size + shape.depth
        work = sequences * shape.units * max(shape.gates * depth, _LEAST_WORK)
        times.append((_START + max(depth * _DEEPER, work / _MULTIPLICATIONS), None))
    return min(times, key=lambda each: each[0])


def _grid(shape: Shape, tile: Tile | None, sequences: int) -> tuple[int, int, int]:
    if tile is None:
        return ceil(shape.units, _WARPS), sequences, 1
    return ceil(sequences, tile.size) * ceil(shape.units, tile.size // shape.gates), 1, 1
