"""One ONNX LSTM, GRU or RNN node as a layer."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnkit import activations, checks
from rnnkit.cells import GRU, LSTM, RNN
from rnnkit.formats.gates import reordered
from rnnkit.formats.onnx_graph import STANDARD_DOMAINS, RunTimeValue, Scope, attributes
from rnnkit.layer import Layer
from rnnkit.network import suffix


class _Operator(NamedTuple):
    layer: type[Layer]
    gates: tuple[str, str]  # ONNX's order, and rnnkit's
    activations: dict[str, str]  # the layer's arguments in ONNX's order, with their defaults
    flags: dict[str, str]  # the layer's argument for each attribute of this operator alone
    states: tuple[str, ...] = ("initial_h",)


_OPERATORS = {
    "LSTM": _Operator(
        LSTM,
        ("iofz", "ifzo"),
        {"gate_activation": "Sigmoid", "candidate_activation": "Tanh", "cell_activation": "Tanh"},
        {"input_forget": "coupled_gates"},
        ("initial_h", "initial_c"),
    ),
    "GRU": _Operator(
        GRU,
        ("urn", "run"),
        {"gate_activation": "Sigmoid", "candidate_activation": "Tanh"},
        {"linear_before_reset": "reset_after"},
    ),
    "RNN": _Operator(RNN, ("h", "h"), {"activation": "Tanh"}, {}),
}
_INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
_ATTRIBUTES = ("activation_alpha", "activation_beta", "activations", "clip", "direction", "hidden_size", "layout")
_OBSOLETE_ATTRIBUTES = ("output_sequence",)  # said only whether Y is returned


def is_recurrent(node: Any) -> bool:
    """Also true of other vendors' operators, such as DynamicQuantizeLSTM, which must not be passed over in silence."""
    return bool(node.op_type.endswith(tuple(_OPERATORS)))


def layer_of(node: Any, scope: Scope) -> Layer:
    if node.domain not in STANDARD_DOMAINS or node.op_type not in _OPERATORS:
        kind = "a quantized one" if "Quant" in node.op_type or "QLinear" in node.op_type else "another"
        raise ValueError(f"expected ONNX's own LSTM, GRU or RNN, got {kind}, of the domain {node.domain!r}")
    operator, given = _OPERATORS[node.op_type], attributes(node)
    if unknown := sorted(given.keys() - {*_ATTRIBUTES, *_OBSOLETE_ATTRIBUTES, *operator.flags}):
        raise ValueError(f"attributes: expected those that ONNX defines, got {', '.join(unknown)}")
    direction = checks.choice("direction", given.get("direction", "forward"), ("forward", "reverse", "bidirectional"))
    directions = 2 if direction == "bidirectional" else 1
    inputs = {role: name for role, name in zip(_INPUTS, node.input, strict=False) if name}
    found = _weights(inputs, scope, directions, len(operator.gates[0]), given.get("hidden_size"))
    options = {
        "input_size": found["W"].shape[2],
        "hidden_size": found["R"].shape[2],
        "bias": "B" in found,
        "bidirectional": direction == "bidirectional",
        "reverse": direction == "reverse",
        "clip": given.get("clip"),
        "batch_first": checks.flag("layout", given.get("layout", 0)),
        "dtype": "float64" if found["W"].dtype == np.float64 else "float32",
        **{option: bool(given.get(name)) for name, option in operator.flags.items()},
        **({"peepholes": True} if "P" in found else {}),
        **_activations(operator, given, directions),
    }
    layer = operator.layer.from_state_dict(_state_dict(operator, found), **options)
    _refuse_fixed_lengths(
        inputs.get("sequence_lens"), scope, scope.declared_size(node.input[0], options["batch_first"])
    )
    state = [_initial_state(role, inputs.get(role), scope, options) for role in operator.states]
    if any(part.any() for part in state):
        layer.default_state = state if len(state) == 2 else state[0]
    return layer


def _weights(
    inputs: dict[str, str], scope: Scope, directions: int, gates: int, hidden: int | None
) -> dict[str, NDArray[Any]]:
    found = {}
    for role in ("W", "R", "B", "P"):
        if role in inputs:
            try:
                found[role] = scope.value(inputs[role])
            except ValueError as error:
                expected = "expected a constant, got " if isinstance(error, RunTimeValue) else ""
                raise ValueError(f"{role}: {expected}{error}") from error
    for role in ("W", "R"):
        if role not in found or found[role].ndim != 3:
            raise ValueError(f"{role}: expected 3 axes, got {found[role].shape if role in found else 'no such input'}")
    hidden = found["R"].shape[2] if hidden is None else hidden
    rows = gates * hidden
    shapes = {"W": (rows, found["W"].shape[2]), "R": (rows, hidden), "B": (2 * rows,), "P": (3 * hidden,)}
    for role, array in found.items():
        if array.shape != (directions, *shapes[role]):
            raise ValueError(f"{role}: expected shape {(directions, *shapes[role])}, got {array.shape}")
    # Peepholes of zero, which some exporters always write, would only keep the layer from cuDNN.
    return {role: array for role, array in found.items() if role != "P" or array.any()}


def _state_dict(operator: _Operator, found: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    named = {"weight_ih": found["W"], "weight_hh": found["R"]}
    if "B" in found:
        named["bias_ih"], named["bias_hh"] = np.split(found["B"], 2, axis=1)
    if "P" in found:
        named["weight_ch"] = found["P"]
    return {
        name + suffix(0, direction): reordered(array, *("iof", "ifo") if name == "weight_ch" else operator.gates)
        for name, both in named.items()
        for direction, array in enumerate(both)
    }


def _activations(operator: _Operator, given: dict[str, Any], directions: int) -> dict[str, Any]:
    roles = list(operator.activations)
    names = given.get("activations") or [*operator.activations.values()] * directions
    if len(names) != len(roles) * directions and not (operator.layer is RNN and len(names) == 2):  # its default is two
        raise ValueError(f"activations: expected {len(roles) * directions}, got {names}")
    each = [activations.parse("activations", name, 1)[0] for name in names]
    for place, parameter in enumerate(("alpha", "beta")):
        values = given.get(f"activation_{parameter}", [])
        takers = [i for i, activation in enumerate(each) if len(activations.DEFAULTS[activation.name]) > place]
        for i, value in zip(takers, values, strict=False):
            each[i] = each[i]._replace(**{parameter: value})
    return {role: activations.as_option(tuple(each[i :: len(roles)][:directions])) for i, role in enumerate(roles)}


def _refuse_fixed_lengths(name: str | None, scope: Scope, steps: int | None) -> None:
    """Exporters write out the input's full length for every sequence, which means nothing. Other constants do."""
    if name is None or name in scope.model.constants:
        return
    try:
        lengths = scope.value(name)
    except RunTimeValue:
        return
    if len(np.unique(lengths)) > 1 or (steps is not None and (lengths != steps).any()):
        raise ValueError(
            f"sequence_lens: expected lengths given at run time, as a layer keeps none, got the constant {lengths}; "
            f"list {name!r} in constants= to import the node, and pass lengths= to each call"
        )


def _initial_state(role: str, name: str | None, scope: Scope, options: dict[str, Any]) -> NDArray[Any]:
    """[directions, sequences, hidden], with one sequence if all start alike. Zeros if it is left to the caller."""
    shape = (1 + options["bidirectional"], 1, options["hidden_size"])

    def folded(probe: int) -> NDArray[Any]:
        state = scope.value(name, probe).astype(np.float64) if name else np.zeros(shape)
        if state.size and (state == state.flat[0]).all():
            return np.full(shape, state.flat[0])
        arranged = state.swapaxes(0, 1) if options["batch_first"] and state.ndim == 3 else state
        if state.ndim != 3 or arranged.shape[::2] != shape[::2] or not state.size:
            raise ValueError(f"expected {shape[0]} directions of width {shape[2]}, got shape {state.shape}")
        return arranged[:, :1] if (arranged == arranged[:, :1]).all() else arranged

    # Exporters repeat a constant state to the batch size of the input: try two sizes, to see that nothing else changes.
    try:
        state, again = folded(2), folded(3)
    except RunTimeValue:
        return np.zeros(shape)
    except ValueError as error:
        raise ValueError(f"{role}: {error}") from error
    if not np.array_equal(state, again, equal_nan=True):
        raise ValueError(f"{role}: expected values that do not depend on an input's shape; give {name!r} in constants=")
    return state
