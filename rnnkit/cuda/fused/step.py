"""A single step, as in streaming: one launch of cuda_src/step.cu for each stage of each layer."""

import functools
import itertools
from typing import Literal, NamedTuple

from rnnkit.batch import Batch
from rnnkit.cuda import cublas, kernel, memory, products
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.fused import step_product
from rnnkit.cuda.fused.layout import LANES
from rnnkit.cuda.fused.step_product import StepProduct
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.macros import LAYER_FIELDS, arithmetic_dtype, layer_macros
from rnnkit.cuda.memory import ceil
from rnnkit.cuda.parameters import FIELD_COUNT, INPUT, RECURRENT, STAGE_FIELDS, Addresses, Shape
from rnnkit.cuda.products import Tile
from rnnkit.cuda.program import Program, States
from rnnkit.cuda.script import Stream
from rnnkit.cuda.sequences import DeviceBatch
from rnnkit.cuda.stack import Stack
from rnnkit.network import Config, Network

# Who multiplies: warps, for each unit of each sequence; a block, for a tile of those; or cuBLAS, beforehand.
type Way = Tile | Literal["warps", "cublas"]
type Kernels = dict[tuple[int, Way], Kernel]  # by stage and way

_WARPS = 4
_MOST_FOR_WARPS = 65535  # sequences: a grid's limit
_SHARED_DEPTH = 512  # from which all of a block's warps share one unit
# For warps, as fitted on Hopper: microseconds to start, and for each unit of each sequence.
_START, _UNIT = 2, 5.5e-4
_CACHED_BYTES = 8e6  # of weights in a microsecond; narrower ones than float32 come no quicker


class Choice(NamedTuple):
    microseconds: float
    way: Way
    depths: tuple[int, int]  # of the input, which is 0 for a stage without it, and of the recurrent product


def serves(config: Config, batch: Batch) -> bool:
    return batch.steps == 1 and batch.all_equal and config.directions == 1 and not config.reverse


def ways(dtype: str) -> tuple[Way, ...]:
    return "warps", *products.plain_tiles(dtype), "cublas"


def macros_of(way: Way) -> dict[str, object]:
    return way.macros() if isinstance(way, Tile) else {"TILE": 0, "WARPS": _WARPS * (way == "warps")}


def load(device: Device, network: Network) -> Kernels:
    macros, stages = layer_macros(network, may_be_packed=False), len(network.layout)
    fields = f"{LAYER_FIELDS}8P{STAGE_FIELDS * stages}2i"

    def one(key: tuple[int, Way]) -> Kernel:
        stage, way = key
        function = kernel.function(device, "step.cu", "step", STAGE=stage, **macros, **macros_of(way))
        block = (products.THREADS, way.shared_bytes) if isinstance(way, Tile) else (LANES * _WARPS, 0)
        return Kernel(function, fields, *block)

    keys = [(stage, way) for stage in range(stages) for way in ways(network.config.dtype)]
    return dict(zip(keys, kernel.load_each(device, one, keys), strict=True))


def microseconds(device: Device, network: Network, sequences: int) -> float:
    """An estimate, for the average layer."""
    layers = _choices(device, network, sequences)
    return sum(choice.microseconds for stages in layers for choice in stages) / len(layers)


def describe(device: Device, network: Network, sequences: int) -> str:
    way = _choices(device, network, sequences)[0][0].way
    return f"products by {f'tiles of {way.size} sequences' if isinstance(way, Tile) else way}"


class _Stage(NamedTuple):
    """Of one layer."""

    kernel: Kernel
    grid: tuple[int, int, int]
    unit_warps: int
    products: list[StepProduct | None]  # of the input, and the recurrent one


class StepProgram(Program):
    def __init__(self, stack: Stack, batch: Batch, kernels: Kernels) -> None:
        super().__init__(stack, batch)
        config, shapes, size = stack.config, Shape.of_stages(stack.network), batch.size
        self._states, real = States(config, batch), arithmetic_dtype(config)

        def stage(index: int, choice: Choice) -> _Stage:
            (_, way, depths), shape = choice, shapes[index]
            warps, width = _WARPS if sum(depths) >= _SHARED_DEPTH and size < _WARPS else 1, shape.gates * shape.units
            own = [
                StepProduct(stack.device, config, results, size, width, depth) if depth and way == "cublas" else None
                for results, depth in zip((config.dtype, real), depths, strict=True)
            ]
            return _Stage(kernels[index, way], _grid(shape, way, size, warps), warps, own)

        layers = _choices(stack.device, stack.network, size)
        self._layers = [list(itertools.starmap(stage, enumerate(choices))) for choices in layers]
        pairs = [each.products for stages in self._layers for each in stages]
        rooms = [max(each.scratch_bytes if each else 0 for each in alike) for alike in zip(*pairs, strict=True)]
        between = (len(shapes) - 1) * size * config.hidden_size * DTYPES[real].size
        *self._starts, self.scratch_bytes = memory.lay_out(between, between, between, *rooms)

    def run(
        self, stream: Stream, weights: Addresses, scratch: int, batch: DeviceBatch, pointers: tuple[int, ...]
    ) -> None:
        stack, (x, h0, c0, _, y, h, c, cells) = self.stack, pointers
        rooms = [scratch + start for start in self._starts]  # as in the kernel's Arguments
        weights = stack.own.addresses if stack.own else weights
        for layer, stages in enumerate(self._layers):
            states, places = self._states.of_layer(layer, h0, c0, h, c), stack.places.of_layer(layer, weights)
            fields, input_size = (
                (*batch, 0, 0, 0, *states, y, cells, 0, 0, x, *rooms),
                stack.config.layer_input_size(layer),
            )
            for index, (stage, grid, warps, (of_input, recurrent)) in enumerate(stages):
                own, operand = places[index * FIELD_COUNT :], rooms[0] if index else states[0]
                scales = (
                    of_input.run(stream, x, own[INPUT], rooms[3]) if of_input else 0,
                    recurrent.run(stream, operand, own[RECURRENT], rooms[4]) if recurrent and operand else 0,
                )
                stage.launch(stream, grid, *fields, *scales, *places, input_size, warps)
            x = states[2]  # each layer overwrites y and cells, so the next one reads h


def _choices(device: Device, network: Network, sequences: int) -> list[list[Choice]]:
    """For each stage of each layer."""
    config, shapes = network.config, Shape.of_stages(network)
    return [
        [
            _quickest(
                device, config.dtype, config.tf32, shape, config.layer_input_size(layer) * bool(stage.input), sequences
            )
            for stage, shape in zip(network.layout, shapes, strict=True)
        ]
        for layer in range(config.num_layers)
    ]


@functools.lru_cache(4096)
def _quickest(device: Device, dtype: str, tf32: bool, shape: Shape, input_size: int, sequences: int) -> Choice:
    columns, depths = shape.gates * shape.units, [depth for depth in (input_size, shape.depth) if depth]

    def time_of(way: Way) -> float:
        if isinstance(way, Tile):
            chunks = 0.5 + sum(ceil(depth, way.chunk) for depth in depths)
            return way.microseconds(_grid(shape, way, sequences)[0], chunks, device.multiprocessors)
        if way == "warps":
            read = columns * sum(depths) * max(DTYPES[dtype].size, 4)
            return _START + sequences * (shape.units * _UNIT + read / _CACHED_BYTES)
        moved = sequences * (2 * columns + 3 * shape.units) * max(DTYPES[dtype].size, 4) / cublas.BYTES_IN_MICROSECOND
        return (
            _START
            + moved
            + sum(min(step_product.microseconds(dtype, tf32, sequences, columns, each)) for each in depths)
        )

    best = min(ways(dtype)[sequences > _MOST_FOR_WARPS :], key=time_of)
    return Choice(time_of(best), best, (input_size, shape.depth))


def _grid(shape: Shape, way: Way, sequences: int, warps: int = 1) -> tuple[int, int, int]:
    if isinstance(way, Tile):
        return ceil(sequences, way.size) * ceil(shape.units, way.size // shape.gates), 1, 1
    if way == "warps":
        return ceil(shape.units * warps, _WARPS), sequences, 1
    return ceil(sequences * shape.units, LANES * _WARPS), 1, 1
