"""from_onnx on whole graphs: where nodes hide, where weights come from, and published models."""

import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import rnnkit as rk
from tests import published
from tests.onnx_models import X, assert_agrees, graph, model, node, random_weights, run
from tests.processes import run_script
from tests.variants import normal

WEIGHTS = random_weights()


def assert_imports(made, source=None, constants=None):
    (layer,) = rk.from_onnx(source or made, constants).values()
    assert_agrees(layer(X), run(made, {"X": X}))


def test_both_branches_of_an_if_with_their_own_names():
    def branch(seed):
        return graph([node(outputs=["inner"], name="lstm")], {"W": random_weights(seed=seed)["W"]}, outputs=["inner"])

    nodes = [helper.make_node("If", ["which"], ["Y"], else_branch=branch(5), then_branch=branch(9))]
    made = model(nodes, {name: WEIGHTS[name] for name in "RB"}, {"X": X, "which": np.array(True)})
    layers = rk.from_onnx(made)
    assert list(layers) == ["lstm", "lstm_2"]
    for which, layer in zip([False, True], layers.values(), strict=True):
        assert_agrees(layer(X), run(made, {"X": X, "which": np.array(which)}))


@pytest.mark.parametrize("carry", ["Identity", "Neg"])
def test_a_loop_may_carry_weights_that_it_does_not_change(carry):
    nodes = [node(inputs=["X", "w", "R", "B"], outputs=["y"]), helper.make_node(carry, ["w"], ["next"])]
    body = graph(nodes, inputs={"i": np.array(0), "go": np.array(True), "w": WEIGHTS["W"]}, outputs=["next", "y"])
    body.output.insert(0, body.input[1])
    made = model([helper.make_node("Loop", ["n", "", "W"], ["last", "Y"], body=body)], WEIGHTS | {"n": 2})
    if carry == "Neg":
        with pytest.raises(ValueError, match="W: expected a constant, got a value that depends on 'w'"):
            rk.from_onnx(made)
    else:
        assert_agrees(rk.from_onnx(made)["y"](X), [run(made, {"X": X})[0][1]])


@pytest.mark.parametrize("opset", [14, 17])
def test_each_call_of_a_function_with_its_own_attributes(opset):
    inner = node(inputs=["x", "w", "r"], outputs=["y"], name="lstm")
    inner.attribute.append(helper.make_attribute_ref("clip", onnx.AttributeProto.FLOAT))
    opsets = [helper.make_opsetid("", opset)]
    function = helper.make_function("local", "MyLSTM", ["x", "w", "r"], ["y"], [inner], opsets, ["clip"])
    calls = [
        helper.make_node("MyLSTM", ["X", "W", "R"], ["Y"], domain="local", clip=0.25),
        helper.make_node("MyLSTM", ["X", "V", "R"], ["Z"], domain="local", clip=0.5),
    ]
    constants = {"W": WEIGHTS["W"], "V": -WEIGHTS["W"], "R": WEIGHTS["R"]}
    made = model(calls, constants, outputs=["Y", "Z"], functions=[function])
    for layer, y in zip(rk.from_onnx(made).values(), run(made, {"X": X}), strict=True):
        assert_agrees(layer(X), [y])


def test_names_are_unique_and_in_graph_order():
    nodes = [node(outputs=["", f"h{i}"], name=name) for i, name in enumerate(["b", "", "b", "b_2", "a"])]
    assert list(rk.from_onnx(model(nodes, WEIGHTS))) == ["b", "h1", "b_3", "b_2", "a"]
    assert rk.from_onnx(model([helper.make_node("Neg", ["X"], ["Y"])], {})) == {}


def test_weights_computed_from_constants():
    chosen = graph([helper.make_node("Neg", ["b"], ["minus"])], outputs=["minus"])
    nodes = [
        helper.make_node("Constant", [], ["w0"], value=numpy_helper.from_array(WEIGHTS["W"].T)),
        *(helper.make_node("Transpose", [f"w{i}"], [f"w{i + 1}"]) for i in range(1001)),
        helper.make_node("DequantizeLinear", ["r", "scale"], ["R"]),
        helper.make_node("If", ["yes"], ["B"], then_branch=chosen, else_branch=chosen),
        node(inputs=["X", "w1001", "R", "B"]),
    ]
    constants = {"r": np.int8(50 * WEIGHTS["R"]), "scale": np.float32(0.02), "b": WEIGHTS["B"], "yes": True}
    assert_imports(model(nodes, constants, opset=13))


def test_external_data(tmp_path):
    nodes = [helper.make_node("Constant", [], ["B"], value=numpy_helper.from_array(WEIGHTS["B"])), node()]
    path, constants = tmp_path / "model.onnx", {name: WEIGHTS[name] for name in "WR"}
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model(nodes, constants), path, **options)
    for source in (path, str(path), onnx.load(path)):
        assert_imports(model(nodes, constants), source)
    (tmp_path / "weights").unlink()
    with pytest.raises(ValueError, match="W: expected the external data of 'W'"):
        rk.from_onnx(path)


def test_weights_fed_at_run_time_come_from_constants():
    fed = model([node()], {"R": WEIGHTS["R"], "B": 0 * WEIGHTS["B"]}, {"X": X, "W": WEIGHTS["W"]})
    assert_imports(model([node()], WEIGHTS), fed, {"W": WEIGHTS["W"].tolist(), "B": WEIGHTS["B"]})
    with pytest.raises(ValueError, match=r"LSTM node 'Y': W: .*'W', which is fed at run time; give it in constants="):
        rk.from_onnx(fed)
    with pytest.raises(ValueError, match=r"constants: expected names of the model's values.* got \['w'\]"):
        rk.from_onnx(fed, {"w": WEIGHTS["W"]})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (helper.make_node("RandomNormalLike", ["R"], ["V"]), "RandomNormalLike, which is drawn at run time"),
        (helper.make_node("Decrypt", ["W"], ["V"], domain="local"), r"onnx package to compute 'V' \(Decrypt\)"),
        (helper.make_node("Neg", ["V"], ["V"]), "without cycles"),
        (helper.make_node("Neg", ["U"], ["V"]), "to define 'U'"),
    ],
)
def test_every_failing_node_is_named(source, message):
    nodes = [source, *(node(inputs=["X", w, "R"], outputs=[y]) for w, y in ("VA", "WB", "VC"))]
    with pytest.raises(ValueError, match=f"2 of 3 .*\n.*'A': W: .*{message}.*\n.*'C': W: "):
        rk.from_onnx(model(nodes, WEIGHTS))


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (__file__, ValueError, "model: expected an ONNX model"),
        (b"", ValueError, "model: expected an ONNX model"),
        ("missing.onnx", FileNotFoundError, "missing.onnx"),
        (None, TypeError, "model: expected a path"),
    ],
)
def test_what_is_no_model(source, error, message):
    with pytest.raises(error, match=message):
        rk.from_onnx(source)


def test_without_the_onnx_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="extra `onnx`"):
        rk.from_onnx("model.onnx")


@pytest.mark.parametrize(("rate", "samples", "branch"), [(16000, 576, "then"), (8000, 288, "else")])
def test_silero_vad(rate, samples, branch):
    """The LSTM's input is tapped two Ifs deep, by making each If return it too."""
    path = published.silero_vad("6.2.3", "silero_vad.onnx")
    layers, tapped = rk.from_onnx(path), onnx.load(path)

    def tap(inside):
        for each in inside.node:
            found = each.input[0] if each.op_type == "LSTM" else None
            if each.op_type == "If" and all([tap(attribute.g) for attribute in each.attribute]):
                each.output.append(found := f"{each.output[0]}/tap")
            if found:
                inside.node.append(helper.make_node("Identity", [found], [f"{found}/copy"]))
                inside.output.append(helper.make_tensor_value_info(f"{found}/copy", onnx.TensorProto.FLOAT, None))
                return True
        return False

    assert tap(tapped.graph)
    assert [(repr(layer), layer.default_state) for layer in layers.values()] == [("LSTM(128, 128)", None)] * 4
    state = normal(2, 3, 128) / 2
    _, final, x = run(tapped, {"input": normal(3, samples) / 10, "state": state, "sr": np.array(rate)})
    for name in ("rnn", "rnn_1"):  # the second has the same weights, and runs when the model is given no state
        result = layers[f"If_0_{branch}_branch__Inline_0__/decoder/{name}/LSTM"](x, (state[:1], state[1:]))
        assert_agrees(result, [final[None, :1], final[:1], final[1:]])


def test_pyannote_segmentation():
    path = published.from_hugging_face("onnx-community/pyannote-segmentation-3.0", "onnx/model.onnx")
    layers, tapped = rk.from_onnx(path), onnx.load(path)
    nodes = [each for each in tapped.graph.node if each.op_type == "LSTM"]
    del tapped.graph.output[:]
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for n in nodes for name in (n.input[0], n.output[0]))
    values = run(tapped, {"input_values": normal(2, 1, 16000) / 10})
    assert list(layers) == ["/lstm/LSTM", "/lstm/LSTM_1", "/lstm/LSTM_2", "/lstm/LSTM_3"]
    for layer, x, y in zip(layers.values(), values[::2], values[1::2], strict=True):
        assert_agrees(layer(x), [y])
    assert repr(rk.stack(layers.values())) == "LSTM(60, 128, num_layers=4, bidirectional=True)"


def test_importing_rnnkit_loads_neither_onnx_nor_keras():
    assert (
        run_script("import sys, rnnkit; print(sys.modules.keys() & {'onnx', 'keras', 'google.protobuf'})") == "set()\n"
    )
