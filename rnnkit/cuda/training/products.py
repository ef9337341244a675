"""All gradients of a layer that follow from its deltas: those of its input, its weights, its biases and constants."""

from typing import NamedTuple

from rnnkit.cuda import memory
from rnnkit.cuda.columns import READING_APART, Columns
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.macros import arithmetic_dtype, input_gates
from rnnkit.cuda.parameters import CONSTANTS, FIELD_COUNT, FIRST_BIAS, INPUT, RECURRENT
from rnnkit.cuda.training.multipliers import Operands, Product, multiplier
from rnnkit.cuda.training.sums import RowSums
from rnnkit.network import Network

_SHARE_ROWS, _MOST_SHARES = 16, 256  # the deltas' columns are summed in shares of their rows first


class _Piece(NamedTuple):
    """Consecutive rows of a parameter's gradient."""

    field: int  # in Places.of_layer
    first: int
    rows: int
    deltas: int  # their first column
    operand: int = -1  # a recurrent weight's: its column in the tape, and its width
    width: int = 0


class LargeProducts:
    """The gates that take the input adjoin, in the deltas as in the input weights, and so are multiplied as one."""

    def __init__(self, device: Device, network: Network, columns: Columns) -> None:
        config, real = network.config, arithmetic_dtype(network.config)
        self._item_size, self._real_size = DTYPES[config.dtype].size, DTYPES[real].size
        self._kept_pitch, self._delta_pitch = (config.directions * width for width in columns[1:])
        self._directions, self._gates = config.directions, input_gates(network) * config.hidden_size
        self._last_input = INPUT + (config.directions - 1) * len(network.layout) * FIELD_COUNT
        self._matrices, self._vectors = _pieces(network, columns)
        self._widths = [config.layer_input_size(layer) for layer in range(min(config.num_layers, 2))]
        self._of_weights = [
            Product(tuple((piece.rows, piece.width or width) for piece in self._matrices), 1) for width in self._widths
        ]
        self._by_rows, self._by_gates = (
            multiplier(device, config, columns.delta_width, each) for each in (True, False)
        )
        self._share_sums, self._final_sums = RowSums(device, config.dtype, real), RowSums(device, real, config.dtype)

    def scratch_bytes(self, rows: int) -> int:
        return max(self._lay_out(layer, rows)[-1] for layer in range(len(self._widths)))

    def run(
        self,
        stream: int,
        workspace: int,
        scratch: int,
        layer: int,
        rows: int,
        deltas: int,
        x: int,
        kept: int,
        weights: list[int],
        dx: int,
        targets: list[int],
    ) -> None:
        """`weights` and `targets` are as from Places.of_layer. dx may be 0, and the targets empty."""
        layer, size, sums = min(layer, 1), self._item_size, []
        input_size = self._widths[layer]
        input_parts, weight_parts, shares, _ = [scratch + start for start in self._lay_out(layer, rows)]
        if dx:
            operands = [Operands(deltas, weights[INPUT], weights[self._last_input], input_size, dx)]
            sums += self._by_gates.run(
                stream, workspace, input_parts, self._of_input(layer, rows), self._gates, operands
            )
        if targets:
            operands = [
                Operands(
                    deltas + column * size,
                    kept + operand * size,
                    0,
                    self._kept_pitch,
                    targets[field] + first * width * size,
                )
                if width
                else Operands(deltas + column * size, x, 0, input_size, targets[field])
                for field, first, _, column, operand, width in self._matrices
            ]
            sums += self._by_rows.run(stream, workspace, weight_parts, self._of_weights[layer], rows, operands)
        if targets and self._vectors:
            pitch, count = self._delta_pitch, _shares(rows)
            self._share_sums.run(stream, [(deltas, shares, pitch, rows, pitch)], count)
            sums += [
                (shares + each.deltas * self._real_size, targets[each.field], pitch, count, each.rows)
                for each in self._vectors
            ]
        if sums:
            self._final_sums.run(stream, sums)

    def _of_input(self, layer: int, rows: int) -> Product:
        return Product(((rows, self._widths[layer]),), self._directions)

    def _lay_out(self, layer: int, rows: int) -> list[int]:
        return memory.lay_out(
            self._by_gates.scratch_bytes(self._of_input(layer, rows), self._gates),
            self._by_rows.scratch_bytes(self._of_weights[layer], rows),
            _shares(rows) * self._delta_pitch * self._real_size,
        )


def _shares(rows: int) -> int:
    return min(-(-rows // _SHARE_ROWS), _MOST_SHARES)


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
            apart = stage.units * (stage.equation in READING_APART)
            matrices.append(_Piece(field + RECURRENT, 0, gates - apart, deltas, *operand))
            if apart:
                matrices.append(_Piece(field + RECURRENT, gates - apart, apart, deltas + gates, *operand))
            for place, bias in enumerate(stage.biases, field + FIRST_BIAS):
                vectors.append(_Piece(place, 0, bias.size * stage.units, deltas))
            if stage.constants:
                vectors.append(_Piece(field + CONSTANTS, 0, stage.constants.size * stage.units, deltas + gates))
    return matrices, vectors
