import os

import numpy as np
import pytest

import rnnkit as rk
from tests.agreement import assert_close, parts
from tests.variants import normal, random_state

os.environ["KERAS_BACKEND"] = "torch"
import keras
from keras import layers

# Keras says this of an explicit mask, and applies it all the same.
pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

X, LENGTHS = normal(3, 6, 5), np.array([4, 6, 1])
WHOLE = {"return_sequences": True, "return_state": True}
ACTIVATIONS = ["sigmoid", "tanh", "relu", None, "leaky_relu", "hard_sigmoid", "elu", "softsign", "softplus"]
VARIANTS = {
    "lstm": (layers.LSTM, {}),
    "gru": (layers.GRU, {}),
    "gru-reset-before": (layers.GRU, {"reset_after": False}),
    "rnn": (layers.SimpleRNN, {}),
}


def make(variant, **options):
    kind, own = VARIANTS[variant]
    return kind(7, **WHOLE | own | options)


def built(layer):
    layer.build(X.shape)
    for seed, weight in enumerate(layer.weights):
        weight.assign(normal(*weight.shape, seed=seed) / 4)
    return layer


def assert_agrees(layer, masked=False, tolerance=2e-6):
    net = rk.from_keras(built(layer))
    state, real = random_state(net, 3), np.arange(6) < (LENGTHS[:, None] if masked else 6)

    def flat(state):  # Keras lists h and c of one direction, then of the other
        return [part[direction] for direction in range(len(parts(state)[0])) for part in parts(state)]

    initial = [keras.ops.convert_to_tensor(part, layer.compute_dtype) for part in flat(state)]
    want, *finals = layer(X, initial_state=initial, mask=keras.ops.convert_to_tensor(real) if masked else None)
    y, final = net(X, state, LENGTHS if masked else None)
    want = want.detach().numpy()[:, :: -1 if net.options["reverse"] else 1]
    assert_close(y, want * real[..., None], tolerance)
    for got, wanted in zip(flat(final), finals, strict=True):
        assert_close(got, wanted, tolerance)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("options", [{}, {"use_bias": False}, {"go_backwards": True}, {"dropout": 0.5}], ids=str)
@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(variant, options, masked):
    assert_agrees(make(variant, **options), masked)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("variant", VARIANTS)
def test_bidirectional(variant, masked):
    assert_agrees(layers.Bidirectional(make(variant)), masked)


def test_a_backward_layer_of_its_own():
    backward = make("gru", activation="relu", go_backwards=True)
    assert_agrees(layers.Bidirectional(make("gru"), backward_layer=backward))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation(activation):
    assert_agrees(make("lstm", activation=activation))
    assert_agrees(make("rnn", activation=activation))
    assert_agrees(make("gru", recurrent_activation=activation))


def test_a_cell_in_keras_generic_layer():
    assert_agrees(layers.RNN(layers.GRUCell(7), **WHOLE))


@pytest.mark.parametrize(("given", "dtype"), [("float64",) * 2, ("bfloat16", "float32"), ("mixed_float16", "float32")])
def test_precision_is_not_lowered(given, dtype):
    layer = built(make("rnn", dtype=given, recurrent_initializer="zeros"))
    net = rk.from_keras(layer)
    assert net.options["dtype"] == dtype
    assert_close(net.state_dict()["weight_ih_l0"].T, layer.weights[0].value, 0)


@pytest.mark.parametrize(("reset_after", "h"), [(True, 0.231059), (False, 0.380797)])
def test_the_two_gru_formulas(reset_after, h):
    layer = built(layers.GRU(1, reset_after=reset_after))
    for weight in layer.weights:
        weight.assign(np.zeros(weight.shape))
    layer.cell.bias.assign([[0, 0, 0], [0, 0, 1]] if reset_after else [0, 0, 1])
    assert rk.from_keras(layer)(X[:, :1])[0] == pytest.approx(h, abs=1e-6)


class Doubled(layers.LSTM):
    def call(self, sequences):
        return 2 * super().call(sequences)


def tanh(x):
    return x


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (
            lambda: built(layers.Bidirectional(make("gru"), merge_mode="sum")),
            "merge_mode: expected 'concat', got 'sum'",
        ),
        (lambda: built(layers.Bidirectional(make("gru"), merge_mode=None)), "merge_mode: expected 'concat', got None"),
        (
            lambda: built(layers.Bidirectional(make("gru", go_backwards=True), backward_layer=make("gru"))),
            "go_backwards: expected False",
        ),
        (lambda: built(make("gru", activation="gelu")), "activation: expected one of .* got gelu"),
        (lambda: built(make("gru", recurrent_activation=tanh)), "recurrent_activation: expected one of Keras'"),
        (lambda: built(layers.RNN([layers.GRUCell(2)])), "layer.cell: expected .* got StackedRNNCells"),
        (lambda: built(Doubled(2)), "got Doubled with its own call"),
        (lambda: make("lstm"), "layer: expected a built layer"),
        (lambda: keras.Sequential([make("gru", return_state=False)]), "layer: expected .* got Sequential"),
    ],
)
def test_what_it_cannot_import_is_named(layer, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rk.from_keras(layer())
