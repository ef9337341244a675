"""All gradients of a layer that follow from its deltas: those of its input, its weights, its biases and constants."""

from typing import NamedTuple

from rnnkit.cuda import memory
from rnnkit.cuda.columns import Columns
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.macros import arithmetic_dtype, input_gates
from rnnkit.cuda.parameters import CONSTANTS, FIELD_COUNT, FIRST_BIAS, INPUT, RECURRENT
from rnnkit.cuda.products import Sizes, rounded_up
from rnnkit.cuda.script import Stream
from rnnkit.cuda.training.multipliers import Choice, Multiplier
from rnnkit.cuda.training.sums import RowSums
from rnnkit.network import Network

_SHARE_ROWS, _MOST_SHARES = 64, 128  # the deltas' columns are summed in shares of their rows first


class _Piece(NamedTuple):
    """Consecutive rows of a parameter's gradient."""

    field: int  # in Places.of_layer
    first: int
    rows: int
    deltas: int  # their first column
    operand: int = -1  # a recurrent weight's: its column in the tape, and its width
    width: int = 0


class Plan(NamedTuple):
    """For one layer and up to some number of rows."""

    input_size: int
    weight_shapes: tuple[tuple[int, int], ...]
    of_input: Choice
    of_weights: Choice
    shares: int
    parts_at: int  # in the scratch: the weights' partial results, which follow the input's
    shares_at: int
    scratch_bytes: int


class LargeProducts:
    """The gates that take the input adjoin, in the deltas as in the input weights, and so are multiplied as one."""

    def __init__(self, device: Device, network: Network) -> None:
        config, real, columns = network.config, arithmetic_dtype(network.config), Columns.of(network)
        self._item_size, self._real_size = DTYPES[config.dtype].size, DTYPES[real].size
        self.kept_pitch, self.delta_pitch = (config.directions * width for width in columns[1:])
        self._directions, self._gates = config.directions, input_gates(network) * config.hidden_size
        self._last_input = INPUT + (config.directions - 1) * len(network.layout) * FIELD_COUNT
        self._matrices, self._vectors = _pieces(network, columns)
        self._widths = [config.layer_input_size(layer) for layer in range(min(config.num_layers, 2))]
        self._by_gates, self._by_rows = (
            Multiplier(device, config, columns.delta_width, each) for each in (False, True)
        )
        self._plans: dict[int, list[Plan]] = {}
        self._share_sums, self._final_sums = RowSums(device, config.dtype, real), RowSums(device, real, config.dtype)

    def plans(self, rows: int) -> list[Plan]:
        """That of the first layer, and that of any others."""
        rows = rounded_up(rows)
        if rows not in self._plans:
            self._plans[rows] = [self._plan(rows, width) for width in self._widths]
        return self._plans[rows]

    def _plan(self, rows: int, width: int) -> Plan:
        # Few rows of the sums' own dtype need no launch for their shares.
        few = rows <= _SHARE_ROWS and self._item_size == self._real_size
        shares = 0 if few else min(-(-rows // _SHARE_ROWS), _MOST_SHARES)
        shapes = tuple((piece.rows, piece.width or width) for piece in self._matrices)
        of_input = self._by_gates.choose(Sizes(((rows, width),), self._gates, self._directions))
        of_weights = self._by_rows.choose(Sizes(shapes, rows))
        sizes = (of_input.scratch_bytes, of_weights.scratch_bytes, shares * self.delta_pitch * self._real_size)
        return Plan(width, shapes, of_input, of_weights, shares, *memory.lay_out(*sizes)[1:])

    def run(
        self,
        stream: Stream,
        workspace: int,
        scratch: int,
        plan: Plan,
        rows: int,
        deltas: int,
        x: int,
        kept: int,
        weights: list[int],
        dx: int,
        targets: list[int],
        adds: bool,
    ) -> None:
        """`weights` and `targets` are as from Places.of_layer. dx may be 0, and the targets empty.

        With `adds`, the targets already hold the gradients from other rows.
        """
        input_size, shapes, of_input, of_weights, shares, parts_at, shares_at, _ = plan
        size, pitch, sums = self._item_size, self.delta_pitch, []
        if dx:
            operands = [(deltas, weights[INPUT], weights[self._last_input], input_size, dx)]
            sizes = Sizes(((rows, input_size),), self._gates, self._directions)
            sums += self._by_gates.run(stream, workspace, scratch, of_input, sizes, operands)
        if targets:
            operands = []
            for field, first, _, column, operand, width in self._matrices:
                right, right_pitch = (kept + operand * size, self.kept_pitch) if width else (x, input_size)
                operands.append((deltas + column * size, right, 0, right_pitch, targets[field] + first * width * size))
            sizes = Sizes(shapes, rows)
            sums += self._by_rows.run(stream, workspace, scratch + parts_at, of_weights, sizes, operands, adds)
        if targets and self._vectors:
            if shares:
                self._share_sums.run(stream, [(deltas, scratch + shares_at, pitch, rows, pitch, False)], shares)
                deltas, rows = scratch + shares_at, shares
            for field, _, count, column, _, _ in self._vectors:
                sums.append((deltas + column * self._real_size, targets[field], pitch, rows, count, adds))
        if sums:
            self._final_sums.run(stream, sums)


def _pieces(network: Network, columns: Columns) -> tuple[list[_Piece], list[_Piece]]:
    """Those of the matrices, and those of the biases and constants."""
    config, matrices, vectors = network.config, [], []
    for direction in range(config.directions):
        fields, first_delta = direction * len(network.layout) * FIELD_COUNT, direction * columns.delta_width
        matrices.append(_Piece(fields + INPUT, 0, input_gates(network) * config.hidden_size, first_delta))
        for index, (stage, own) in enumerate(zip(network.layout, columns.stages, strict=True)):
            field, deltas, gates = (
                fields + index * FIELD_COUNT,
                first_delta + own.deltas,
                stage.recurrent.size * stage.units,
            )
            operand = (direction * columns.kept_width + own.operand, network.layout[index - 1].units)
            apart = stage.units * stage.reads_apart
            matrices.append(_Piece(field + RECURRENT, 0, gates - apart, deltas, *operand))
            if apart:
                matrices.append(_Piece(field + RECURRENT, gates - apart, apart, deltas + gates, *operand))
            for place, bias in enumerate(stage.biases, field + FIRST_BIAS):
                vectors.append(_Piece(place, 0, bias.size * stage.units, deltas))
            if stage.constants:
                vectors.append(_Piece(field + CONSTANTS, 0, stage.constants.size * stage.units, deltas + gates))
    return matrices, vectors
