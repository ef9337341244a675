"""The weights of Paddle's fusion_lstm and gru operators."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnkit import arrays, checks

type Converted = tuple[dict[str, NDArray[Any]], dict[str, Any]]  # a state dict, and the layer's options

_LSTM_ORDER = (1, 2, 0, 3)  # where (i, f, z, o) lie in Paddle's (z, i, f, o)
_GRU_ORDER = (1, 0, 2)  # where (r, u, n) lie in Paddle's (u, r, n)


def lstm(weight_x: Any, weight_h: Any, bias: Any, is_reverse: bool, options: dict[str, Any]) -> Converted:
    weight_h, hidden = _recurrent(weight_h, gates=4)
    bias = _bias(bias, (4 * hidden, 7 * hidden))
    weights = _state_dict(_input(weight_x, 4 * hidden), weight_h, bias[: 4 * hidden], _LSTM_ORDER)
    peepholes = len(bias) == 7 * hidden
    if peepholes:
        weights["weight_ch_l0"] = bias[4 * hidden :]
    return weights, _options(weights, is_reverse, {"peepholes": peepholes}, options)


def gru(weight_x: Any, weight_h: Any, bias: Any, is_reverse: bool, options: dict[str, Any]) -> Converted:
    declared, hidden = _recurrent(weight_h, gates=3)
    # Declared [D, 3D], but stored as a matrix [D, 2D] for the gates followed by one [D, D] for the candidate.
    gates, candidate = np.split(declared.ravel(), [2 * hidden * hidden])
    weight_h = np.hstack([gates.reshape(hidden, -1), candidate.reshape(hidden, -1)])
    weight_x = np.eye(3 * hidden, dtype=declared.dtype) if weight_x is None else _input(weight_x, 3 * hidden)
    weights = _state_dict(weight_x, weight_h, _bias(bias, (3 * hidden,)), _GRU_ORDER)
    return weights, _options(weights, is_reverse, {"reset_after": False}, options)


def _host(name: str, value: Any) -> NDArray[Any]:
    return arrays.to_numpy(arrays.as_array(name, value))


def _recurrent(weight_h: Any, gates: int) -> tuple[NDArray[Any], int]:
    matrix = _host("weight_h", weight_h)
    if matrix.ndim != 2 or matrix.size == 0 or matrix.shape[1] != gates * matrix.shape[0]:
        raise ValueError(f"weight_h: expected shape [hidden, {gates} * hidden], got {matrix.shape}")
    return matrix, len(matrix)


def _input(weight_x: Any, columns: int) -> NDArray[Any]:
    matrix = _host("weight_x", weight_x)
    if matrix.ndim != 2 or matrix.size == 0 or matrix.shape[1] != columns:
        raise ValueError(f"weight_x: expected shape [input, {columns}], to fit weight_h, got {matrix.shape}")
    return matrix


def _bias(bias: Any, widths: tuple[int, ...]) -> NDArray[Any]:
    row = np.zeros(widths[0]) if bias is None else _host("bias", bias)
    if row.shape not in [shape for width in widths for shape in ((1, width), (width,))]:
        expected = " or ".join(f"(1, {width})" for width in widths)
        raise ValueError(f"bias: expected shape {expected}, to fit weight_h, got {row.shape}")
    return row.ravel()


def _state_dict(
    weight_x: NDArray[Any], weight_h: NDArray[Any], bias: NDArray[Any], order: tuple[int, ...]
) -> dict[str, NDArray[Any]]:
    rows = np.arange(len(bias)).reshape(len(order), -1)[list(order)].ravel()
    return {
        "weight_ih_l0": weight_x.T[rows],
        "weight_hh_l0": weight_h.T[rows],
        "bias_ih_l0": bias[rows],
        "bias_hh_l0": np.zeros_like(bias),
    }


def _options(
    weights: dict[str, NDArray[Any]], is_reverse: bool, variant: dict[str, Any], given: dict[str, Any]
) -> dict[str, Any]:
    implied = variant | {
        "input_size": weights["weight_ih_l0"].shape[1],
        "hidden_size": weights["weight_hh_l0"].shape[1],
        "num_layers": 1,
        "bidirectional": False,
        "reverse": checks.flag("is_reverse", is_reverse),
    }
    for name, value in implied.items():
        if given.get(name, value) != value:
            raise ValueError(f"{name}: expected {value!r}, which Paddle's arguments imply, got {given[name]!r}")
    precision = {"dtype": "float64"} if weights["weight_hh_l0"].dtype == np.float64 else {}
    return precision | given | implied
