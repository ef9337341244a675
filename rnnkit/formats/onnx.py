"""The recurrent layers of an ONNX model."""

import importlib.util
from collections.abc import Mapping
from typing import Any

from rnnkit.layer import Layer


def from_onnx(path_or_model: Any, constants: Mapping[str, Any] | None = None) -> dict[str, Layer]:
    """A layer for every LSTM, GRU and RNN node, by node name and in graph order. The rest of the graph is left out.

    `constants` gives values by their names in the model, such as weights that are fed at run time.
    If any recurrent node cannot be imported, a ValueError names each such node with its reason.
    """
    if importlib.util.find_spec("onnx") is None:
        raise ImportError("from_onnx needs the onnx package, which rnnkit's extra `onnx` brings: pip install onnx")
    from rnnkit.formats.onnx_graph import open_model
    from rnnkit.formats.onnx_nodes import is_recurrent, layer_of

    graph = open_model(path_or_model, {} if constants is None else constants)
    found = [(node, scope) for node, scope in graph.nodes() if is_recurrent(node)]
    layers, faults = {}, []
    for name, (node, scope) in zip(_unique_names([node for node, _ in found]), found, strict=True):
        try:
            layers[name] = layer_of(node, scope)
        except (ValueError, TypeError) as error:
            faults.append(f"\n  {node.op_type} node {name!r}: {error}")
    if faults:
        raise ValueError(f"{len(faults)} of {len(found)} recurrent nodes cannot be imported:{''.join(faults)}")
    return layers


def _unique_names(nodes: list[Any]) -> list[str]:
    """Each node's name, or else its first output's. A name that came before gets _2, _3 and so on."""
    own = [node.name or next(filter(None, node.output), node.op_type) for node in nodes]
    taken, counts, names = set(own), dict.fromkeys(own, 0), []
    for name in own:
        counts[name] += 1
        while counts[name] > 1 and f"{name}_{counts[name]}" in taken:
            counts[name] += 1
        names.append(name if counts[name] == 1 else f"{name}_{counts[name]}")
        taken.add(names[-1])
    return names
