"""from_onnx on single nodes: attributes, gate order and initial states."""

import functools
import importlib
import io
import warnings

import numpy as np
import pytest
import torch
from onnx import helper

import rnnkit as rk
from rnnkit.activations import DEFAULTS
from tests.agreement import assert_close, assert_same_results
from tests.onnx_models import GATES, TOLERANCE, X, as_onnx, assert_agrees, model, node, random_weights, run
from tests.variants import normal

ACTIVATIONS = {name.title().replace("_", ""): len(each) for name, each in DEFAULTS.items() if name != "identity"}


def only_layer(*arguments):
    (layer,) = rk.from_onnx(*arguments).values()
    return layer


@functools.cache
def official_cases():
    for name in ("lstm", "gru", "rnn"):
        importlib.import_module(f"onnx.backend.test.case.node.{name}")
    return importlib.import_module("onnx.backend.test.case.node")._NodeTestCases


def test_the_onnx_packages_own_cases():
    assert len(official_cases()) >= 18
    for case in official_cases():
        ((inputs, outputs),), graph = case.data_sets, case.model.graph
        constants = {value.name: array for value, array in zip(graph.input, inputs, strict=True)}
        x, layer = constants.pop("X"), only_layer(case.model, constants)
        got = as_onnx(layer(x, lengths=constants.get("sequence_lens")), layer.options["batch_first"])
        named = dict(zip(graph.node[0].output, got, strict=False))
        for value, want in zip(graph.output, outputs, strict=True):
            assert_close(named[value.name], want, 2e-6, f"{case.name}: {value.name}")


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("cell", GATES)
def test_random_weights_and_attributes_agree_with_onnx_runtime(cell, seed):
    random = np.random.default_rng(seed)
    direction, hidden = str(random.choice(["forward", "reverse", "bidirectional"])), int(random.integers(2, 20))
    directions, states = 1 + (direction == "bidirectional"), ["h", "c"][: 1 + (cell == "LSTM")]
    names = random.choice(list(ACTIVATIONS), directions * {"LSTM": 3, "GRU": 2, "RNN": 1}[cell]).tolist()
    attributes = {"direction": direction, "hidden_size": hidden}
    if seed % 4:
        attributes["activations"] = names
        for place, attribute in enumerate(["activation_alpha", "activation_beta"]):
            count = sum(ACTIVATIONS[name] > place for name in names)
            attributes |= {attribute: random.uniform(0.1, 0.6, count).tolist()} if count else {}
    own = {"LSTM": {"input_forget": 1}, "GRU": {"linear_before_reset": 1}, "RNN": {}}[cell]
    attributes |= {name: value for name, value in (own | {"clip": 0.7}).items() if random.random() < 0.5}
    constants = {name: array / 2 for name, array in random_weights(cell, directions, hidden, seed).items()}
    constants |= {name: normal(directions, 3, hidden, seed=i) / 2 for i, name in enumerate(states)}
    constants |= {"P": normal(directions, 3 * hidden) / 4}
    optional = ["B", "lengths", *states, *["P"] * (cell == "LSTM")]
    inputs = ["X", "W", "R", *(name if random.random() < 0.7 else "" for name in optional)]
    feed = {"X": X, "lengths": np.array([4, 6, 1], np.int32)}
    outputs = ["Y", *(f"Y_{name}" for name in states)]
    constants = {name: array for name, array in constants.items() if name in inputs}

    def made(constants, **layout):
        return model([node(cell, inputs, outputs, **attributes, **layout)], constants, feed, outputs)

    want, lengths = run(made(constants), feed), feed["lengths"] if "lengths" in inputs else None
    result = only_layer(made(constants))(X, lengths=lengths)
    assert_agrees(result, want)
    # ONNX Runtime has neither layout 1 nor float64, so they are held to the result above.
    other = {name: np.float64(array.swapaxes(0, 1) if name in states else array) for name, array in constants.items()}
    y, state = only_layer(made(other, layout=1))(X.swapaxes(0, 1), lengths=lengths)
    assert y.dtype == np.float64
    assert_same_results(result, (y.swapaxes(0, 1), state), TOLERANCE)


@pytest.mark.parametrize(("attributes", "h"), [({}, 0.380797), ({"linear_before_reset": 1}, 0.231059)])
def test_the_two_gru_formulas(attributes, h):
    weights = {name: 0 * array for name, array in random_weights("GRU").items()}
    weights["B"][:, -4:] = 1
    assert only_layer(model([node("GRU", **attributes)], weights))(X[:1])[0] == pytest.approx(h, abs=1e-6)


@pytest.mark.parametrize(
    ("attributes", "activation"),
    [
        ({"activations": ["Relu", "Relu"]}, "relu"),
        ({"activations": ["ThresholdedRelu"]}, "thresholded_relu"),
        ({"activations": ["HardSigmoid"], "activation_beta": [0.25]}, ("hard_sigmoid", 0.2, 0.25)),
    ],
)
def test_what_is_not_listed_has_its_default(attributes, activation):
    assert only_layer(model([node("RNN", **attributes)], random_weights("RNN"))).options["activation"] == activation


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_weights_give_a_float32_layer(dtype):
    weights = {name: array.astype(dtype) for name, array in random_weights().items()}
    widened = model([node()], {name: np.float32(array) for name, array in weights.items()})
    assert_agrees(only_layer(model([node()], weights))(X), run(widened, {"X": X}))


def test_zeros_cost_nothing():
    constants = random_weights() | {"zero": np.zeros((1, 3, 4), "f"), "P": np.zeros((1, 12), "f")}
    layer = only_layer(model([node(inputs=["X", "W", "R", "B", "", "zero", "zero", "P"])], constants))
    assert (repr(layer), layer.default_state) == ("LSTM(5, 4)", None)


def test_a_state_fed_at_run_time_is_the_callers():
    feed = {"X": X, "h": normal(1, 3, 4)}
    made = model([node("GRU", ["X", "W", "R", "B", "", "h"])], random_weights("GRU"), feed)
    assert only_layer(made).default_state is None
    assert_agrees(only_layer(made)(X, feed["h"]), run(made, feed))


class Learnt(torch.nn.Module):
    def __init__(self, start):
        super().__init__()
        self.lstm, self.start = torch.nn.LSTM(5, 4, 2, bidirectional=True), start
        self.h, self.c = torch.nn.Parameter(torch.randn(4, 1, 4)), torch.nn.Parameter(torch.randn(4, 1, 4))

    def forward(self, x):
        return self.lstm(x, self.start and (self.start(self.h, x.size(1)), self.start(self.c, x.size(1))))[0]


@pytest.mark.parametrize("fold", [False, True])
@pytest.mark.parametrize(
    "start",
    [None, lambda h, n: h.expand(-1, n, -1), lambda h, n: h.repeat(1, n, 1), lambda h, n: torch.ones(4, n, 4)],
    ids=["none", "expand", "repeat", "ones"],
)
def test_pytorchs_export_with_a_state_for_any_batch(start, fold):
    torch.manual_seed(0)
    module, file, x = Learnt(start), io.BytesIO(), normal(6, 7, 5)
    with warnings.catch_warnings(action="ignore"):
        options = {"input_names": ["x"], "dynamic_axes": {"x": [0, 1]}, "do_constant_folding": fold, "dynamo": False}
        torch.onnx.export(module, (torch.from_numpy(X),), file, **options)
    assert_close(rk.stack(rk.from_onnx(file.getvalue()).values())(x)[0], module(torch.from_numpy(x)), TOLERANCE)


STATE_FROM_LENGTH = [
    helper.make_node("Shape", ["X"], ["steps"], end=1),
    helper.make_node("Cast", ["steps"], ["scale"], to=1),
    helper.make_node("Mul", ["scale", "ones"], ["h"]),
]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node(activations=["Sigmoid", "Gelu", "Tanh"])], "activations: expected one of .* got 'Gelu'"),
        ([node(activations=["Sigmoid"])], "activations: expected 3"),
        ([node(direction="up")], "direction: expected one of .* got 'up'"),
        ([node(direction="bidirectional")], r"W: expected shape \(2, 16, 5\), got \(1, 16, 5\)"),
        ([node(hidden_size=5)], r"W: expected shape \(1, 20, 5\)"),
        ([node(layout=2)], "layout: expected"),
        ([node(clip=-1.0)], "clip: expected"),
        ([node(linear_before_reset=1)], "attributes: .* got linear_before_reset"),
        ([node(inputs=["X", "W"])], "R: expected 3 axes, got no such input"),
        ([node(inputs=["X", "W", "R", "", "", "W"])], r"initial_h: expected .* width 4, got shape \(1, 16, 5\)"),
        ([*STATE_FROM_LENGTH, node(inputs=["X", "W", "R", "", "", "h"])], "initial_h: .* depend on an input's shape"),
        ([node(inputs=["X", "W", "R", "", "lengths"])], r"sequence_lens: .* got the constant \[1 2 3\]"),
        ([node("DynamicQuantizeLSTM", domain="com.microsoft")], "got a quantized one"),
    ],
)
def test_what_cannot_be_honoured_is_named(nodes, message):
    constants = random_weights() | {"lengths": np.int32([1, 2, 3]), "ones": np.ones((1, 1, 4), "f")}
    with pytest.raises(ValueError, match=f"LSTM node 'Y': .*{message}"):
        rk.from_onnx(model(nodes, constants))


def test_equal_fixed_lengths_are_refused_if_they_cut_the_input_short():
    made = model([node(inputs=["X", "W", "R", "", "lengths"])], random_weights() | {"lengths": np.int32([6, 6, 6])})
    steps = made.graph.input[0].type.tensor_type.shape.dim[0]
    steps.dim_value = 6
    assert_agrees(only_layer(made)(X), run(made, {"X": X}))
    steps.dim_value = 7
    with pytest.raises(ValueError, match=r"sequence_lens: .* got the constant \[6 6 6\]"):
        rk.from_onnx(made)
