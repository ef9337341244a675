"""Small ONNX models, and ONNX's shapes beside rnnkit's."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from benchmarks import twins
from tests.agreement import parts
from tests.variants import normal

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
TOLERANCE = 1e-5  # ONNX Runtime's sigmoid and tanh are approximations
X = normal(6, 3, 5)


def random_weights(cell="LSTM", directions=1, hidden=4, seed=0):
    rows = GATES[cell] * hidden
    shapes = {"W": (rows, 5), "R": (rows, hidden), "B": (2 * rows,)}
    return {name: normal(directions, *shape, seed=seed + i) / 3 for i, (name, shape) in enumerate(shapes.items())}


def node(cell="LSTM", inputs=("X", "W", "R", "B"), outputs=("Y",), **attributes):
    return helper.make_node(cell, inputs, outputs, **{"hidden_size": 4} | attributes)


def graph(nodes, constants=None, inputs=None, outputs=("Y",)):
    """`inputs` maps names to example arrays."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim)
        for name, array in (inputs or {}).items()
    ]
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]
    return helper.make_graph(nodes, "graph", declared, results, tensors)


def model(nodes, constants, inputs=None, outputs=("Y",), opset=17, functions=()):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    main = graph(nodes, constants, inputs or {"X": X}, outputs)
    return helper.make_model(main, opset_imports=opsets, ir_version=10, functions=functions)


def run(model, feed):
    return twins.onnxruntime_session(model.SerializeToString(), 1).run(None, feed)


def as_onnx(result, batch_first=False):
    """A layer's result as ONNX's Y, Y_h and Y_c."""
    y, state = result[0], parts(result[1])
    y = y.reshape(*y.shape[:2], len(state[0]), -1)
    return [y, *(part.swapaxes(0, 1) for part in state)] if batch_first else [y.swapaxes(1, 2), *state]


def assert_agrees(result, outputs):
    """`outputs` are Y and as many of Y_h and Y_c as the model returns."""
    for got, want in zip(as_onnx(result)[: len(outputs)], outputs, strict=True):
        assert got.shape == want.shape
        # ONNX Runtime's sigmoid is off by up to float32's epsilon even near 0, which shows if all outputs are tiny.
        bound = TOLERANCE * np.abs(want).max() + np.finfo(np.float32).eps
        np.testing.assert_allclose(got, want, rtol=0, atol=bound, equal_nan=False)
