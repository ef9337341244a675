"""A layer's input times its input weights, for all steps and directions at once. The context must be current."""

from typing import NamedTuple

from rnnkit.cuda import cublas, dtypes, products, split
from rnnkit.cuda.copies import RowPadder
from rnnkit.cuda.cublas import ALIGNMENT
from rnnkit.cuda.device import Device
from rnnkit.cuda.memory import aligned
from rnnkit.cuda.parameters import FIELD_COUNT, INPUT
from rnnkit.cuda.products import Division, Products, Sizes
from rnnkit.cuda.script import Stream
from rnnkit.cuda.split import Room, SplitProduct
from rnnkit.network import Config, Network

# Microseconds: for a launch that prepares an operand, and for each element of a call's weights that passes through it.
_LAUNCH, _WEIGHT = 3, 4e-6


class Weights(NamedTuple):
    """In the forms that a method needs. The others are 0."""

    stages: list[int]  # as from Places.of_layer
    arranged: int
    split: int


class Method(NamedTuple):
    """For up to some number of rows."""

    division: Division | None  # of rnnkit's own product, which reads the weights in place; None for cuBLAS
    splits: bool = False


class InputProduct:
    def __init__(self, device: Device, network: Network, layer: int) -> None:
        """Arranged, the weights are [pitch, padded_depth]. Rows that pad them hold anything, as do their results."""
        self._config = config = network.config
        self._device, self._live, self._item_size = device, network.weights is None, dtypes.DTYPES[config.dtype].size
        self._blocks: list[tuple[int, int, int]] = []  # of weights: each one's field, first column and gates
        width = 0
        for index, stage in enumerate(network.layout * config.directions):
            if stage.input:
                self._blocks.append((index * FIELD_COUNT + INPUT, width, stage.input.size))
                width += stage.input.size * config.hidden_size
        self.depth, self.pitch = config.layer_input_size(layer), aligned(width, ALIGNMENT)
        self._multiply = cublas.handle(device).multiply(config.dtype, config.dtype, config.tf32)
        able = device.capability >= products.LEAST_CAPABILITY
        self._own = Products(device, config.dtype, (False, False)) if able else None
        self._methods: dict[int, Method] = {}
        self.padded_depth = cublas.padded(config.dtype, self.depth)
        self._pad_rows = RowPadder(device) if self.padded_depth > self.depth else None
        self.weights_bytes = self.pitch * self.padded_depth * self._item_size
        may_split = split.serves(config.dtype, config.tf32, self.depth)
        self.split = SplitProduct(device, width, self.depth) if may_split else None

    def method(self, rows: int) -> Method:
        rows = products.rounded_up(rows)
        if rows not in self._methods:
            self._methods[rows] = self._quickest(rows)
        return self._methods[rows]

    def _quickest(self, rows: int) -> Method:
        config, depth = self._config, self.depth
        times = library_methods(config, self._live, rows, self.pitch, depth)
        if self._own:
            shapes = tuple((rows, gates * config.hidden_size) for _, _, gates in self._blocks)
            division = products.divide(self._device, config.dtype, Sizes(shapes, depth))
            times[Method(division)] = division.microseconds
        return min(times, key=times.__getitem__)

    def parts_bytes(self, rows: int) -> int:
        method = self.method(rows)
        if method.splits and self.split:
            return self.split.parts_bytes(rows)
        return rows * self.padded_depth * self._item_size if self._pad_rows and not method.division else 0

    def run(self, stream: Stream, method: Method, x: int, rows: int, weights: Weights, room: Room) -> int:
        """Queue the product. Returns the scales by which its rows are still to be multiplied, or 0 for none."""
        width, depth, units = self.pitch, self.depth, self._config.hidden_size
        if method.splits and self.split:
            self.split.run(stream, x, rows, weights.split, room)
            return room.row_scales
        if method.division and self._own:
            stages, results, size = weights.stages, room.results, self._item_size
            jobs = [
                (x, stages[field], 0, results + column * size, depth, width, rows, gates * units, gates)
                for field, column, gates in self._blocks
            ]
            self._own.launcher(stream, method.division, jobs, depth, depth)()
        else:
            if self._pad_rows:
                self._pad_rows.run(
                    stream, x, room.parts, rows, depth, depth, rows * self.padded_depth * self._item_size
                )
                x, depth = room.parts, self.padded_depth
            sizes = (rows, width, depth, depth, depth, width)
            self._multiply(stream, room.workspace, x, weights.arranged, room.results, *sizes)
        return 0


def library_methods(config: Config, live: bool, rows: int, width: int, depth: int) -> dict[Method, float]:
    """The microseconds of each that goes through cuBLAS. `live` weights are prepared in every call."""
    preparing, padded = (_LAUNCH + _WEIGHT * width * depth) * live, cublas.padded(config.dtype, depth)
    padding = (_LAUNCH + 4 * rows * depth / cublas.BYTES_IN_MICROSECOND) * (padded > depth)
    plain = padding + cublas.microseconds(config.dtype, config.tf32, rows, width, depth, padded)
    in_parts = live * split.weights_microseconds(width, depth) + split.microseconds(
        config.dtype, config.tf32, rows, width, depth
    )
    return {Method(None): preparing + plain, Method(None, splits=True): preparing + in_parts}
