"""A single step, as in streaming: one launch of cuda_src/step.cu for each stage of each layer."""

import functools
import itertools
import math
from typing import Literal, NamedTuple

from rnnkit.batch import Batch
from rnnkit.cuda import cublas, few_rows, kernel, memory, products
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


class Warps(NamedTuple):
    rows: int  # sequences that share each read of the weights


# Who multiplies: warps, for each unit of a few sequences; a block, for a tile of those; or cuBLAS, beforehand.
type Way = Warps | Tile | Literal["cublas"]
type Kernels = dict[tuple[int, Way], Kernel]  # by stage and way

_WARPS = 4
_ROUND = 4 * LANES  # of the depth, that a warp loads at once
# For warps, as fitted on Hopper: microseconds to start, for a round, for a warp, for a weight and for an operand that
# a warp reads, and for a byte of weights that does not stay in L2.
_WARP_COSTS = (2.6, 0.099, 0.0002, 3.8e-07, 1.7e-07, 3e-07)
_CELLS = 2  # microseconds to start the kernel that follows cuBLAS


class Choice(NamedTuple):
    microseconds: float
    way: Way
    unit_warps: int  # 1, or all of a block's
    depths: tuple[int, int]  # of the input, which is 0 for a stage without it, and of the recurrent product


def serves(config: Config, batch: Batch) -> bool:
    return batch.steps == 1 and batch.all_equal and config.directions == 1 and not config.reverse


def ways(dtype: str) -> tuple[Way, ...]:
    return *map(Warps, (1, 2, 4)), *products.plain_tiles(dtype), "cublas"


def macros_of(way: Way) -> dict[str, object]:
    if isinstance(way, Warps):
        return {"TILE": 0, "WARPS": _WARPS, "ROWS": way.rows}
    return way.macros() if isinstance(way, Tile) else {"TILE": 0, "WARPS": 0}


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
    if isinstance(way, Tile):
        return f"products by tiles of {way.size} sequences"
    return f"products by {'warps' if isinstance(way, Warps) else way}"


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
            (_, way, warps, depths), shape = choice, shapes[index]
            width = shape.gates * shape.units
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

    def time_of(way: Way, warps: int) -> float:
        if isinstance(way, Tile):
            chunks = 0.5 + sum(ceil(depth, way.chunk) for depth in depths)
            return way.microseconds(_grid(shape, way, sequences)[0], chunks, device.multiprocessors)
        if isinstance(way, Warps):
            counts = _warp_counts(device, dtype, shape, depths, ceil(sequences, way.rows), way.rows, warps)
            return math.sumprod(counts, _WARP_COSTS)
        moved = sequences * (2 * columns + 3 * shape.units) * max(DTYPES[dtype].size, 4) / cublas.BYTES_IN_MICROSECOND
        library = sum(min(step_product.microseconds(dtype, tf32, sequences, columns, each)) for each in depths)
        return _CELLS + moved + library

    options = [(way, warps) for way in ways(dtype) for warps in _unit_warps(way)]
    best = min(options, key=lambda option: time_of(*option))
    return Choice(time_of(*best), *best, (input_size, shape.depth))


def _unit_warps(way: Way) -> tuple[int, ...]:
    return (1, _WARPS) if isinstance(way, Warps) else (1,)


def _warp_counts(
    device: Device, dtype: str, shape: Shape, depths: list[int], groups: int, rows: int, warps: int
) -> tuple[float, ...]:
    """Of each thing that _WARP_COSTS lists. float64 counts twice, and 16 bits are read no quicker than float32."""
    rounds, size = sum(ceil(depth, _ROUND * warps) for depth in depths), DTYPES[dtype].size
    terms = groups * shape.units * sum(depths) * max(size / 4, 1)
    uncached = max(0, shape.gates * shape.units * sum(depths) * size - few_rows.CACHE_SHARE * device.cache_bytes)
    return 1, rounds, groups * shape.units * warps, terms * shape.gates, terms * rows, uncached


def _grid(shape: Shape, way: Way, sequences: int, warps: int = 1) -> tuple[int, int, int]:
    if isinstance(way, Tile):
        return ceil(sequences, way.size) * ceil(shape.units, way.size // shape.gates), 1, 1
    if isinstance(way, Warps):
        return ceil(shape.units * warps, _WARPS) * ceil(sequences, way.rows), 1, 1
    return ceil(sequences * shape.units, LANES * _WARPS), 1, 1
