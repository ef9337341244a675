"""The cells: each one's arguments, its parameters, and how they make the stages of include/cells.h."""

from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import NDArray

from rnnkit import activations, checks
from rnnkit.activations import ActivationOption
from rnnkit.formats import paddle
from rnnkit.layer import Layer
from rnnkit.network import CellOptions, Config, Stage, Weights
from rnnkit.options import CommonOptions, check_common
from rnnkit.parameters import Shapes


class LSTM(Layer):
    """Long short-term memory. The defaults give PyTorch's equations, parameter names, shapes and initialisation.

    proj_size projects h to that width. peepholes adds weight_ch [3 * hidden], through which the gates (i, f, o)
    read the cell. coupled_gates sets f = 1 - i, and leaves the forget gate's weights unused.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        proj_size: int = 0,
        peepholes: bool = False,
        coupled_gates: bool = False,
        gate_activation: ActivationOption = "sigmoid",
        candidate_activation: ActivationOption = "tanh",
        cell_activation: ActivationOption = "tanh",
        **common: Unpack[CommonOptions],
    ) -> None:
        options = check_common("LSTM", input_size, hidden_size, num_layers, common)
        hidden_size = options["hidden_size"]
        options["proj_size"] = checks.integer("proj_size", proj_size, 0, hidden_size - 1)
        cell_options = _cell_options(
            options,
            {"peepholes": peepholes, "coupled_gates": coupled_gates},
            gate=("gate_activation", gate_activation),
            candidate=("candidate_activation", candidate_activation),
            cell=("cell_activation", cell_activation),
        )
        widths = (options["proj_size"] or hidden_size, hidden_size)
        super().__init__(options, cell="lstm", cell_options=cell_options, state_widths=widths)

    @classmethod
    def from_paddle(cls, weight_x: Any, weight_h: Any, bias: Any, is_reverse: bool = False, **options: Any) -> Self:
        """From the inputs of Paddle's fusion_lstm. A bias [1, 7 * hidden] means peepholes."""
        weights, implied = paddle.lstm(weight_x, weight_h, bias, is_reverse, options)
        return cls.from_state_dict(weights, **implied)

    @staticmethod
    def _parameter_shapes(config: Config, input_size: int) -> Shapes:
        shapes = _gate_shapes(config, input_size, gates=4)
        if config.proj_size:
            shapes["weight_hr"] = (config.proj_size, config.hidden_size)
        if config.cell_options[0].peepholes:
            shapes["weight_ch"] = (3 * config.hidden_size,)
        return shapes

    @staticmethod
    def _stages(config: Config, weights: Weights) -> list[Stage]:
        recurrent, input, input_bias, recurrent_bias = _by_gate(weights, gates=4)
        peepholes = weights["weight_ch"].reshape(3, -1) if "weight_ch" in weights else None
        stages = [Stage("lstm", recurrent, input, input_bias + recurrent_bias, peepholes)]
        if config.proj_size:
            stages.append(Stage("projection", weights["weight_hr"][None]))
        return stages

    @staticmethod
    def _parameter_gradients(config: Config, stages: list[Stage]) -> Weights:
        gradients = _gate_gradients(config, stages[:1])
        if config.proj_size:
            gradients["weight_hr"] = stages[1].recurrent[0]
        if stages[0].constants is not None:
            gradients["weight_ch"] = stages[0].constants.reshape(-1)
        return gradients


class GRU(Layer):
    """Gated recurrent unit. The defaults give PyTorch's equations, parameter names, shapes and initialisation.

    reset_after=False applies the reset gate to h before the recurrent product, as ONNX does by default.
    origin_mode=False makes the update gate weigh the candidate instead of the old state, as Paddle does.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        reset_after: bool = True,
        origin_mode: bool = True,
        gate_activation: ActivationOption = "sigmoid",
        candidate_activation: ActivationOption = "tanh",
        **common: Unpack[CommonOptions],
    ) -> None:
        options = check_common("GRU", input_size, hidden_size, num_layers, common)
        options["reset_after"] = checks.flag("reset_after", reset_after)
        cell_options = _cell_options(
            options,
            {"origin_mode": origin_mode},
            gate=("gate_activation", gate_activation),
            candidate=("candidate_activation", candidate_activation),
        )
        super().__init__(options, cell="gru", cell_options=cell_options, state_widths=(options["hidden_size"],))

    @classmethod
    def from_paddle(
        cls,
        weight_x: Any,
        weight_h: Any,
        bias: Any,
        is_reverse: bool = False,
        origin_mode: bool = False,
        **options: Any,
    ) -> Self:
        """From the inputs of Paddle's gru. With weight_x=None the layer takes projected input [rows, 3 * hidden]."""
        weights, implied = paddle.gru(weight_x, weight_h, bias, is_reverse, options)
        return cls.from_state_dict(weights, origin_mode=origin_mode, **implied)

    @staticmethod
    def _parameter_shapes(config: Config, input_size: int) -> Shapes:
        return _gate_shapes(config, input_size, gates=3)

    @staticmethod
    def _stages(config: Config, weights: Weights) -> list[Stage]:
        recurrent, input, input_bias, recurrent_bias = _by_gate(weights, gates=3)
        bias = input_bias + recurrent_bias
        if config.reset_after:
            bias[2] = input_bias[2]  # the candidate's recurrent bias is inside the reset product
            return [Stage("gru", recurrent, input, bias, recurrent_bias[2:])]
        return [
            Stage("gru_gates", recurrent[:2], input[:2], bias[:2]),
            Stage("gru_candidate", recurrent[2:], input[2:], bias[2:]),
        ]

    @staticmethod
    def _parameter_gradients(config: Config, stages: list[Stage]) -> Weights:
        gradients = _gate_gradients(config, stages)
        if config.bias and stages[0].constants is not None:
            gradients["bias_hh"][2 * config.hidden_size :] = stages[0].constants[0]
        return gradients


class RNN(Layer):
    """Elman's recurrent layer, with PyTorch's parameter names, shapes and initialisation."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        activation: ActivationOption = "tanh",
        **common: Unpack[CommonOptions],
    ) -> None:
        options = check_common("RNN", input_size, hidden_size, num_layers, common)
        cell_options = _cell_options(options, {}, candidate=("activation", activation))
        super().__init__(options, cell="rnn", cell_options=cell_options, state_widths=(options["hidden_size"],))

    @staticmethod
    def _parameter_shapes(config: Config, input_size: int) -> Shapes:
        return _gate_shapes(config, input_size, gates=1)

    @staticmethod
    def _stages(config: Config, weights: Weights) -> list[Stage]:
        recurrent, input, input_bias, recurrent_bias = _by_gate(weights, gates=1)
        return [Stage("rnn", recurrent, input, input_bias + recurrent_bias)]

    @staticmethod
    def _parameter_gradients(config: Config, stages: list[Stage]) -> Weights:
        return _gate_gradients(config, stages)


def _cell_options(options: dict[str, Any], flags: dict[str, Any], **roles: tuple[str, Any]) -> tuple[CellOptions, ...]:
    """Each direction's variant. Adds the checked flags, and each role's (argument, activation), to `options`."""
    directions = range(2 if options["bidirectional"] else 1)
    flags = {name: checks.flag(name, value) for name, value in flags.items()}
    parsed = {role: activations.parse(name, value, len(directions)) for role, (name, value) in roles.items()}
    options |= flags | {name: activations.as_option(parsed[role]) for role, (name, _) in roles.items()}
    chosen: list[dict[str, Any]] = [
        {role: each[direction] for role, each in parsed.items()} for direction in directions
    ]
    return tuple(CellOptions(clip=options["clip"], **flags, **each) for each in chosen)


def _gate_shapes(config: Config, input_size: int, gates: int) -> Shapes:
    rows = gates * config.hidden_size
    shapes: Shapes = {"weight_ih": (rows, input_size), "weight_hh": (rows, config.state_widths[0])}
    return shapes | {"bias_ih": (rows,), "bias_hh": (rows,)} if config.bias else shapes


def _by_gate(weights: Weights, gates: int) -> tuple[NDArray[Any], ...]:
    """weight_hh, weight_ih, bias_ih and bias_hh as [gates, hidden, ...]. Biases are float64, to be summed."""
    rows = len(weights["weight_hh"])
    biases = [weights.get(name, np.zeros(rows)).astype(np.float64) for name in ("bias_ih", "bias_hh")]
    return tuple(
        array.reshape(gates, rows // gates, *array.shape[1:])
        for array in (weights["weight_hh"], weights["weight_ih"], *biases)
    )


def _gate_gradients(config: Config, stages: list[Stage]) -> dict[str, NDArray[Any]]:
    """The gradients of the parameters of `_gate_shapes`, from those of the stages that hold the gates, in order."""

    def joined(field: str) -> NDArray[Any]:
        blocks = [getattr(stage, field) for stage in stages]
        gates: NDArray[Any] = np.concatenate(blocks) if len(blocks) > 1 else blocks[0]
        return gates.reshape(-1, *gates.shape[2:])

    gradients = {"weight_ih": joined("input"), "weight_hh": joined("recurrent")}
    return gradients | {"bias_ih": joined("bias"), "bias_hh": joined("bias").copy()} if config.bias else gradients
