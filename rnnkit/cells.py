"""The cells: each one's arguments, its parameters, and how they make the stages of include/cells.h."""

from typing import Any, Self, Unpack

from rnnkit import activations, checks
from rnnkit.activations import ActivationOption
from rnnkit.formats import paddle
from rnnkit.layer import Layer
from rnnkit.network import CellOptions, Config, Gates, Shapes, StageLayout
from rnnkit.options import CommonOptions, check_common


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
    def _layout(config: Config) -> list[StageLayout]:
        peepholes = Gates("weight_ch", 3) if config.cell_options[0].peepholes else None
        stages = [_gate_stage(config, "lstm", 4)._replace(constants=peepholes)]
        if config.proj_size:
            stages.append(StageLayout("projection", config.proj_size, Gates("weight_hr", 1)))
        return stages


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
    def _layout(config: Config) -> list[StageLayout]:
        if not config.reset_after:
            return [_gate_stage(config, "gru_gates", 2), _gate_stage(config, "gru_candidate", 1, first=2)]
        stage = _gate_stage(config, "gru", 3)
        if config.bias:  # the candidate's recurrent bias is inside the reset product
            stage = stage._replace(biases=(Gates("bias_ih", 3), Gates("bias_hh", 2)), constants=Gates("bias_hh", 1, 2))
        return [stage]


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
    def _layout(config: Config) -> list[StageLayout]:
        return [_gate_stage(config, "rnn", 1)]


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


def _gate_stage(config: Config, equation: str, gates: int, first: int = 0) -> StageLayout:
    """A stage over these gates of the parameters of `_gate_shapes`."""
    recurrent, input, *biases = (Gates(name, gates, first) for name in ("weight_hh", "weight_ih", "bias_ih", "bias_hh"))
    return StageLayout(equation, config.hidden_size, recurrent, input, tuple(biases) if config.bias else ())
