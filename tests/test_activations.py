"""Activations are accurate relative to each result, over the whole range, in every lane of a vector."""

import numpy as np
import pytest

import rnnkit as rk
from tests import reference
from tests.agreement import assert_matches_reference, expected
from tests.variants import make, normal

HIDDEN = 17
ULPS = 4  # in units of the dtype's epsilon times the result
WITH_PARAMETERS = [
    ("affine", -1.5, 0.0),
    ("leaky_relu", 0.25),
    ("thresholded_relu", -0.5),
    ("scaled_tanh", 1.75, 0.5),
    ("hard_sigmoid", 0.25, 0.5),
    ("elu", 0.5),
]

pytestmark = pytest.mark.parametrize("dtype", ["float32", "float64"])


def arguments(dtype):
    sizes = np.concatenate(
        [
            np.geomspace(1e-30, 1e30, 1201),
            np.linspace(0, 20, 4001),
            np.linspace(20, 110, 901),  # exp leaves float32's range at 88.7
            np.linspace(700, 750, 101),  # and float64's at 709.8
        ]
    )
    return np.concatenate([sizes, -sizes]).astype(dtype)


def fed_directly(net):
    """Every gate of every unit gets the one input as its argument."""
    net.load_state_dict({key: np.full_like(value, key == "weight_ih_l0") for key, value in net.state_dict().items()})
    return net


def activate(activation, x):
    net = fed_directly(rk.RNN(1, HIDDEN, activation=activation, dtype=x.dtype))
    return net(x[None, :, None])[0][0]


def assert_relatively_accurate(got, want, ulps, absolute=0):
    limits = np.finfo(got.dtype)
    flushed = 4 * limits.tiny  # results at the edge of the denormals may be 0
    np.testing.assert_allclose(got, np.broadcast_to(want, got.shape), ulps * limits.eps, max(flushed, absolute))


@pytest.mark.parametrize("activation", [*reference.ACTIVATIONS, *WITH_PARAMETERS], ids=str)
def test_relative_accuracy(activation, isa, dtype):
    x = arguments(dtype)
    with np.errstate(all="ignore"):
        want = reference.activation(activation)(x.astype(np.float64))
    cancels = "hard_sigmoid" in activation  # alpha * x + beta passes through 0
    assert_relatively_accurate(activate(activation, x), want[:, None], ULPS, np.finfo(dtype).eps * cancels)


@pytest.mark.parametrize("activation", [*reference.ACTIVATIONS, *WITH_PARAMETERS], ids=str)
def test_nan_stays_and_infinity_gives_the_limit(activation, isa, dtype):
    x = np.array([np.nan, np.inf, -np.inf, -np.nan], dtype)
    with np.errstate(all="ignore"):
        want = reference.activation(activation)(x)
    np.testing.assert_array_equal(activate(activation, x), np.tile(want[:, None], HIDDEN))


def test_the_lstm_as_a_whole_is_relatively_accurate(backend, isa, dtype):
    net, x = fed_directly(rk.LSTM(1, HIDDEN, dtype=dtype, backend=backend)), arguments(dtype)[None, :, None]
    (y, (_, c)), want = net(x), expected(net, x)
    assert_relatively_accurate(c, want["c"], 2 * ULPS)  # a product of two activations
    assert_relatively_accurate(y, want["y"], 4 * ULPS)  # and two more


@pytest.mark.parametrize("variant", ["lstm", "lstm-peepholes", "gru", "gru-reset-before", "rnn"])
def test_saturation_gives_the_exact_limit(variant, backend, isa, dtype):
    net = fed_directly(make(variant, 1, HIDDEN, dtype=dtype, backend=backend))
    x = np.array([20, -20, 89, -89, 1e4, -1e4, 1e30, -1e30])
    _, state = assert_matches_reference(net, np.tile(x[:, None], (3, 1, 1)))
    high, low = {"lstm": (3, 0), "gru": (0, -1), "rnn": (1, -1)}[variant.partition("-")[0]]
    np.testing.assert_array_equal(state[-1].reshape(8, HIDDEN)[4:].T, [[high, low, high, low]] * HIDDEN)


def test_a_state_decaying_through_the_denormals_goes_to_zero(backend, dtype):
    net = make("gru", bias=False, dtype=dtype, backend=backend)
    tiny = np.finfo(dtype).tiny
    y, _ = net(np.zeros((200, 1, 5)), normal(1, 1, HIDDEN, dtype=dtype) * tiny / 10)
    assert np.abs(y).max() < tiny
    assert not y[-1].any()  # with gradual underflow, it could stick at the smallest denormal, and slowly
