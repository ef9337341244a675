"""Keras 3's recurrent layers. Keras is never imported: if one of its layers arrives, it is already loaded."""

import sys
from typing import Any

import numpy as np

from rnnkit import arrays
from rnnkit.activations import ActivationLike
from rnnkit.cells import GRU, LSTM, RNN
from rnnkit.combine import bidirectional
from rnnkit.formats.gates import reordered
from rnnkit.layer import Layer

_ACTIVATIONS: dict[str, ActivationLike] = {
    "sigmoid": "sigmoid",
    "tanh": "tanh",
    "relu": "relu",
    "linear": "identity",
    "leaky_relu": ("leaky_relu", 0.2),
    "hard_sigmoid": ("hard_sigmoid", 1 / 6, 0.5),
    "elu": "elu",
    "softsign": "softsign",
    "softplus": "softplus",
}


def from_keras(layer: Any) -> Layer:
    """A batch-first layer with the weights of a built LSTM, GRU, SimpleRNN or Bidirectional.

    Outputs are in the order of the input, also with go_backwards.
    """
    if _kind("layer", layer, ("LSTM", "GRU", "SimpleRNN", "RNN", "Bidirectional")) != "Bidirectional":
        return _one_direction("layer", layer)
    if layer.merge_mode != "concat":
        raise ValueError(f"merge_mode: expected 'concat', got {layer.merge_mode!r}")
    if layer.forward_layer.go_backwards:
        raise ValueError("go_backwards: expected False in the forward layer of a Bidirectional, got True")
    return bidirectional(*(_one_direction(name, getattr(layer, name)) for name in ("forward_layer", "backward_layer")))


def _one_direction(name: str, layer: Any) -> Layer:
    _kind(name, layer, ("LSTM", "GRU", "SimpleRNN", "RNN"))
    cell = layer.cell
    kind = _kind(f"{name}.cell", cell, ("LSTMCell", "GRUCell", "SimpleRNNCell"))
    if not cell.built:
        raise ValueError(f"{name}: expected a built layer, got {layer.name!r}, which has no weights until it is called")
    kernel, recurrent_kernel = _host(cell.kernel), _host(cell.recurrent_kernel)
    weights = {"weight_ih_l0": kernel.T, "weight_hh_l0": recurrent_kernel.T}
    if cell.use_bias:
        bias = _host(cell.bias)  # a GRU with reset_after has two rows: the input's bias, and the recurrent one
        weights["bias_ih_l0"], weights["bias_hh_l0"] = bias if bias.ndim == 2 else (bias, np.zeros_like(bias))
    options = {
        "input_size": len(kernel),
        "hidden_size": cell.units,
        "bias": bool(cell.use_bias),
        "reverse": bool(layer.go_backwards),
        "batch_first": True,
        "dtype": "float64" if kernel.dtype == "float64" else "float32",
    }
    activation = _activation("activation", cell.activation)
    if kind == "SimpleRNNCell":
        return RNN.from_state_dict(weights, activation=activation, **options)
    options |= {
        "gate_activation": _activation("recurrent_activation", cell.recurrent_activation),
        "candidate_activation": activation,
    }
    if kind == "LSTMCell":
        return LSTM.from_state_dict(weights, cell_activation=activation, **options)
    weights = {key: reordered(array, "urn", "run") for key, array in weights.items()}
    return GRU.from_state_dict(weights, reset_after=bool(cell.reset_after), **options)


def _kind(name: str, layer: Any, kinds: tuple[str, ...]) -> str:
    """The first of these classes of keras.layers that `layer` is of, if it also computes as that class does."""

    for kind in kinds if "keras" in sys.modules else ():
        known = getattr(sys.modules["keras"].layers, kind)
        if isinstance(layer, known):
            for method in ("call", "inner_loop", "get_initial_state"):
                if getattr(type(layer), method, None) is not getattr(known, method, None):
                    raise TypeError(
                        f"{name}: expected Keras' own {kind}, got {type(layer).__name__} with its own {method}"
                    )
            return kind
    raise TypeError(f"{name}: expected one of Keras 3's {', '.join(kinds)}, got {type(layer).__name__}")


def _activation(name: str, function: Any) -> ActivationLike:
    for known, activation in _ACTIVATIONS.items():
        if function is getattr(sys.modules["keras"].activations, known):
            return activation
    given = getattr(function, "__name__", type(function).__name__)
    raise ValueError(f"{name}: expected one of Keras' {', '.join(_ACTIVATIONS)}, got {given}")


def _host(variable: Any) -> Any:
    return arrays.to_numpy(variable.value)
