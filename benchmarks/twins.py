"""An rnnkit layer rebuilt in other libraries, for the benchmarks to time and the tests to compare with."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import rnnkit as rk
from rnnkit import activations
from rnnkit.network import suffix

ONNX_GATE_ORDER = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2], "RNN": [0]}
ONNX_PEEPHOLE_ORDER = [0, 2, 1]


def torch_module(net: rk.Layer) -> Any:
    """The torch.nn namesake, with the same weights. `net` must be a variant that PyTorch has."""
    import torch

    options = net.options
    shared = ("input_size", "hidden_size", "num_layers", "bias", "batch_first", "bidirectional", "proj_size")
    arguments = {name: options[name] for name in shared if name in options}
    if "activation" in options:
        arguments["nonlinearity"] = options["activation"]
    module = getattr(torch.nn, type(net).__name__)(**arguments, dtype=getattr(torch, options["dtype"]))
    module.load_state_dict({key: torch.from_numpy(value) for key, value in net.state_dict().items()})
    return module.eval()


def onnx_model(net: rk.Layer, steps: int | str, batch: int, with_lengths: bool, with_state: bool) -> bytes:
    """A graph from x [steps, batch, input], and perhaps lengths and state, to y and each layer's final state."""
    from onnx import TensorProto, helper, numpy_helper

    options, cell, weights = net.options, type(net).__name__, net.state_dict()
    directions, parts = 1 + options["bidirectional"], "hc" if cell == "LSTM" else "h"
    state_shape = [directions, batch, options["hidden_size"]]

    def tensor(name: str, shape: list[Any], dtype: int = TensorProto.FLOAT) -> Any:
        return helper.make_tensor_value_info(name, dtype, shape)

    inputs = [tensor("x0", [steps, batch, options["input_size"]])]
    inputs += [tensor("lengths", [batch], TensorProto.INT32)] * with_lengths
    outputs = [tensor(f"x{options['num_layers']}", [steps, batch, directions * options["hidden_size"]])]
    constants: dict[str, NDArray[Any]] = {"join": np.array([0, 0, -1])} if directions == 2 else {"axis": np.array([1])}
    nodes = []
    for k in range(options["num_layers"]):
        parameters = _onnx_parameters(cell, weights, k, directions)
        constants |= {f"{name}{k}": value for name, value in parameters.items()}
        initial = [f"{part}{k}" if with_state else "" for part in parts]
        final = [f"final_{part}{k}" for part in parts]
        inputs += [tensor(name, state_shape) for name in initial if name]
        outputs += [tensor(name, state_shape) for name in final]
        arguments = [f"x{k}", f"W{k}", f"R{k}", f"B{k}" * options["bias"], "lengths" * with_lengths, *initial]
        arguments += [f"P{k}"] * ("P" in parameters)
        nodes.append(helper.make_node(cell, arguments, [f"y{k}", *final], **_onnx_attributes(options)))
        if directions == 2:
            nodes.append(helper.make_node("Transpose", [f"y{k}"], [f"halves{k}"], perm=[0, 2, 1, 3]))
            nodes.append(helper.make_node("Reshape", [f"halves{k}", "join"], [f"x{k + 1}"]))
        else:
            nodes.append(helper.make_node("Squeeze", [f"y{k}", "axis"], [f"x{k + 1}"]))
    initializers = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, cell, inputs, outputs, initializers)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)])
    return bytes(model.SerializeToString())


def onnx_feed(x: NDArray[Any], lengths: NDArray[Any] | None, state: tuple[NDArray[Any], ...], layers: int) -> Any:
    """The inputs of `onnx_model`'s graph, by name."""
    feed = {"x0": x} if lengths is None else {"x0": x, "lengths": np.asarray(lengths, np.int32)}
    for name, part in zip("hc", state, strict=False):
        feed |= {f"{name}{k}": own for k, own in enumerate(np.split(part, layers))}
    return feed


def onnxruntime_session(model: bytes, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # errors only
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _onnx_parameters(cell: str, weights: dict[str, Any], layer: int, directions: int) -> dict[str, NDArray[Any]]:
    def gathered(name: str, order: list[int] = ONNX_GATE_ORDER[cell]) -> NDArray[Any]:
        both = np.stack([weights[name + suffix(layer, direction)] for direction in range(directions)])
        return both.reshape(directions, len(order), -1)[:, order].reshape(both.shape)

    parameters = {"W": gathered("weight_ih"), "R": gathered("weight_hh")}
    if "bias_ih_l0" in weights:
        parameters["B"] = np.hstack([gathered("bias_ih"), gathered("bias_hh")])
    if "weight_ch_l0" in weights:
        parameters["P"] = gathered("weight_ch", ONNX_PEEPHOLE_ORDER)
    return parameters


def _onnx_attributes(options: dict[str, Any]) -> dict[str, Any]:
    directions = 1 + options["bidirectional"]
    roles = [name for name in options if name.endswith("activation")]
    by_role = [activations.parse(name, options[name], directions) for name in roles]
    chosen = [each[direction] for direction in range(directions) for each in by_role]
    chosen = [activations.Activation("affine", 1.0, 0.0) if each.name == "identity" else each for each in chosen]
    return {  # make_node leaves out those that are None
        "hidden_size": options["hidden_size"],
        "direction": "bidirectional" if directions == 2 else "reverse" if options["reverse"] else "forward",
        "clip": options["clip"],
        "input_forget": 1 if options.get("coupled_gates") else None,
        "linear_before_reset": 1 if options.get("reset_after") else None,
        "activations": [each.name.title().replace("_", "") for each in chosen],
        "activation_alpha": [each.alpha for each in chosen if len(activations.DEFAULTS[each.name]) > 0] or None,
        "activation_beta": [each.beta for each in chosen if len(activations.DEFAULTS[each.name]) > 1] or None,
    }
