"""An ONNX model's nodes, at any depth, and the values that are known before it runs."""

import copy
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import inliner, numpy_helper
from onnx.reference import ReferenceEvaluator

from rnnkit import arrays

STANDARD_DOMAINS = ("", "ai.onnx")
_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_PROBE_RANK = 6  # of the stand-in for a value of which only the shape is read: enough axes for any that is asked for


class RunTimeValue(ValueError):
    """A value is not a constant."""


class _Model(NamedTuple):
    opsets: dict[str, int]
    folder: str  # of the external data
    constants: dict[str, NDArray[Any]]


class Scope:
    """The names of one graph, which also sees those of the graphs around it."""

    def __init__(self, model: _Model, graph: Any, outer: "Scope | None" = None, owner: Any = None) -> None:
        self.model, self.graph, self.outer = model, graph, outer
        # What defines each name: a node, a tensor, the name of the outer scope that it stands for, or None for an input
        self.sources: dict[str, Any] = {value.name: None for value in graph.input}
        self.sources |= {tensor.name: tensor for tensor in graph.initializer}
        self.sources |= {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        self.sources |= {name: node for node in graph.node for name in node.output if name}
        if owner is not None and owner.op_type == "Loop":
            for given, inside, returned in zip(owner.input[2:], graph.input[2:], graph.output[1:], strict=False):
                if self._original(returned.name) == inside.name:  # carried through the loop unchanged
                    self.sources[inside.name] = given
        self.known: dict[tuple[str, int | None], Any] = {}  # by name and probe

    def nodes(self) -> Iterator[tuple[Any, "Scope"]]:
        """Every node with its scope, in graph order. A node's subgraphs follow it."""
        for node in self.graph.node:
            yield node, self
            for graph in _subgraphs(node):
                yield from Scope(self.model, graph, self, node).nodes()

    def value(self, name: str, probe: int | None = None) -> NDArray[Any]:
        """A constant, or what is computed from constants alone.

        With `probe`, it may also be computed from the shapes of run-time values, whose axes all count as that long.
        """
        self._fold(name, probe)
        if isinstance(value := self.known[name, probe], RunTimeValue):
            raise value
        return np.asarray(value)

    def declared_size(self, name: str, axis: int) -> int | None:
        """The length of a value's axis, if the model states it."""
        for value in (*self.graph.input, *self.graph.value_info):
            if value.name == name and axis < len(axes := value.type.tensor_type.shape.dim):
                return axes[axis].dim_value if axes[axis].dim_value > 0 else None
        return None if self.outer is None or name in self.sources else self.outer.declared_size(name, axis)

    def _fold(self, name: str, probe: int | None) -> Any:
        """The value, or the RunTimeValue that says why there is none. Graphs are too deep for recursion."""
        pending, opened = [name], set()
        while pending:
            current = pending.pop()
            if (current, probe) in self.known:
                continue
            source = None if current in self.model.constants else self.sources.get(current)
            if not isinstance(source, onnx.NodeProto):
                self.known[current, probe] = self._leaf(current, probe)
            elif missing := [each for each in _inputs(source) if (each, probe) not in self.known]:
                if current in opened:
                    raise ValueError(f"expected a graph without cycles, got one through {current!r}")
                opened.add(current)
                pending += [current, *missing]
            else:
                results = self._evaluate(source, probe)
                self.known |= {(output, probe): result for output, result in zip(source.output, results, strict=False)}
        return self.known[name, probe]

    def _leaf(self, name: str, probe: int | None) -> Any:
        source = self.sources.get(name, name)
        if name in self.model.constants:
            return self.model.constants[name]
        if source is None:
            return RunTimeValue(f"a value that depends on {name!r}, which is fed at run time; give it in constants=")
        if isinstance(source, onnx.SparseTensorProto):
            raise ValueError(f"expected a dense tensor, got the sparse {name!r}; give it in constants=")
        if isinstance(source, onnx.TensorProto):
            return self._array(source)
        if self.outer is None:
            raise ValueError(f"expected the model to define {name!r}, got no such value")
        return self.outer._fold(source, probe)

    def _array(self, tensor: Any) -> Any:
        try:
            return numpy_helper.to_array(copy.deepcopy(tensor), self.model.folder)  # it stores what it reads
        except (OSError, onnx.checker.ValidationError) as error:
            raise ValueError(
                f"expected the external data of {tensor.name!r} beside the model's path ({error})"
            ) from None

    def _evaluate(self, node: Any, probe: int | None) -> list[Any]:
        inputs = {name: self.known[name, probe] for name in _inputs(node)}
        unknown = next((value for value in inputs.values() if isinstance(value, RunTimeValue)), None)
        if unknown and probe and node.op_type == "Shape":
            inputs = {node.input[0]: np.broadcast_to(0, (probe,) * _PROBE_RANK)}
        elif unknown:
            return [unknown] * len(node.output)
        if node.op_type in _RANDOM:
            return [RunTimeValue(f"a value that depends on {node.op_type}, which is drawn at run time")]
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            return [self._array(node.attribute[0].t)]
        opsets = self.model.opsets
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):  # the evaluator lacks their earlier versions
            opsets = opsets | {"": max(opsets[""], 19)}
        try:
            return list(ReferenceEvaluator(node, opsets=opsets).run(list(node.output), inputs))
        except Exception as error:  # the operators raise whatever NumPy does
            raise ValueError(
                f"expected the onnx package to compute {node.output[0]!r} ({node.op_type}), got {error!r:.200}; "
                "give it in constants="
            ) from error

    def _original(self, name: str) -> str:
        source = self.sources.get(name)
        return str(source.input[0]) if isinstance(source, onnx.NodeProto) and source.op_type == "Identity" else name


def open_model(source: Any, constants: Any) -> Scope:
    """The main graph of a model, its bytes or its path, with calls of the model's functions replaced by their nodes."""
    is_path = isinstance(source, str | os.PathLike)
    if not (is_path or isinstance(source, bytes | onnx.ModelProto)):
        raise TypeError(f"model: expected a path, an onnx.ModelProto or its bytes, got {type(source).__name__}")
    try:
        model = onnx.load(source, load_external_data=False) if is_path else source
        model = onnx.load_from_string(model) if isinstance(model, bytes) else model
    except DecodeError:
        model = onnx.ModelProto()
    if not model.HasField("graph"):
        raise ValueError(
            f"model: expected an ONNX model, got {f'{source}, which is' if is_path else 'data of'} another kind"
        )
    if not isinstance(constants, Mapping):
        raise TypeError(f"constants: expected a mapping of names to arrays, got {type(constants).__name__}")
    opsets = {"" if each.domain in STANDARD_DOMAINS else each.domain: each.version for each in model.opset_import}
    model = _inlined(model, opsets) if model.functions else model
    given = {name: arrays.to_numpy(arrays.as_array(f"constants[{name!r}]", each)) for name, each in constants.items()}
    scope = Scope(_Model(opsets, os.path.dirname(os.path.abspath(source)) if is_path else "", given), model.graph)
    scopes = {inner for _, inner in scope.nodes()}
    if strangers := [name for name in given if not any(name in inner.sources for inner in scopes)]:
        inputs = [value.name for value in model.graph.input]
        raise ValueError(f"constants: expected names of the model's values, such as {inputs[:8]}, got {strangers}")
    return scope


def _inlined(model: Any, opsets: dict[str, int]) -> Any:
    """The inliner skips a function of another opset version, though ONNX requires its operators to mean the same."""
    model = copy.deepcopy(model)
    for function in model.functions:
        for opset in function.opset_import:
            opset.version = opsets.setdefault(opset.domain, opset.version)
    return inliner.inline_local_functions(model)


def attributes(node: Any) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return [plain(each) for each in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {each.name: plain(onnx.helper.get_attribute_value(each)) for each in node.attribute}


def _subgraphs(node: Any) -> list[Any]:
    return [graph for each in node.attribute for graph in ([each.g] if each.HasField("g") else each.graphs)]


def _inputs(node: Any) -> list[str]:
    """A node's inputs, and the outer names that its subgraphs read."""
    names = [name for name in node.input if name]
    for graph in _subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own |= {name for inner in graph.node for name in inner.output}
        names += [name for inner in graph.node for name in _inputs(inner) if name not in own]
    return names
