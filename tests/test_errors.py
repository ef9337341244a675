"""Bad arguments get an error that names the argument, what was expected and what came."""

import numpy as np
import pytest

import rnnkit as rk
from tests.agreement import assert_matches_reference
from tests.variants import make, normal

X, H = normal(4, 3, 5), normal(1, 3, 17)
RAGGED = rk.Ragged(normal(6, 5), [0, 2, 6])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"input_size": 0}, ValueError, "input_size: expected at least 1, got 0"),
        ({"hidden_size": 2.5}, TypeError, r"hidden_size: expected an integer, got 2\.5"),
        ({"hidden_size": 2**40}, ValueError, r"hidden_size: expected at most \d+, got 1099511627776"),
        ({"num_layers": True}, TypeError, "num_layers: expected an integer, got True"),
        ({"proj_size": 4}, ValueError, "proj_size: expected at most 3, got 4"),
        ({"peepholes": "yes"}, TypeError, "peepholes: expected True or False, got 'yes'"),
        ({"bidirectional": True, "reverse": True}, ValueError, "reverse: expected False"),
        ({"dropout": 1.5}, ValueError, r"dropout: expected a probability from 0 to 1, got 1\.5"),
        ({"clip": 0}, ValueError, "clip: expected None or a positive bound, got 0"),
        ({"clip": np.nan}, ValueError, "clip: expected None or a positive bound, got nan"),
        ({"dtype": "float16"}, ValueError, "dtype on the CPU: expected one of 'float32', 'float64', got 'float16'"),
        ({"dtype": None}, ValueError, "dtype on the CPU: expected one of .* got None"),
        ({"device": "gpu"}, ValueError, "device: expected 'cpu', 'cuda' or 'cuda:N', got 'gpu'"),
        ({"backend": "cudnn"}, ValueError, "backend on the CPU: expected one of .* got 'cudnn'"),
        ({"schedule": "fast"}, ValueError, "schedule: expected one of .* got 'fast'"),
        ({"seed": -1}, ValueError, "seed: expected at least 0, got -1"),
        ({"layers": 2}, TypeError, r"LSTM\(\) got an unexpected keyword argument 'layers'"),
        ({"gate_activation": "gelu"}, ValueError, "gate_activation: expected one of 'sigmoid', .* got 'gelu'"),
        ({"cell_activation": ("tanh", 2)}, ValueError, "cell_activation: expected 0 parameters for tanh"),
        ({"cell_activation": ("elu", np.inf)}, ValueError, "cell_activation: expected a finite alpha"),
        ({"cell_activation": ["tanh", "relu"]}, ValueError, "cell_activation: expected one activation"),
    ],
)
def test_constructor(options, error, message):
    with pytest.raises(error, match=message):
        rk.LSTM(**{"input_size": 3, "hidden_size": 4} | options)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (
            {"x": X[..., :4]},
            ValueError,
            r"x: expected shape \[steps, batch, 5\] or \[steps, 5\], got shape \(4, 3, 4\)",
        ),
        ({"x": X[None]}, ValueError, r"x: expected shape .* got shape \(1, 4, 3, 5\)"),
        ({"x": None}, TypeError, "x: expected real numbers, got dtype object"),
        ({"x": X * 1j}, TypeError, "x: expected real numbers, got dtype complex64"),
        ({"x": list(RAGGED)}, ValueError, r"x: expected a rectangular array.*Ragged\.from_sequences"),
        ({"x": np.ma.masked_less(X, 0)}, TypeError, "x: expected a plain array, got a masked one"),
        ({"x": rk.Ragged(np.ones(3), [0, 3])}, ValueError, r"x: expected Ragged data \[rows, 5\], got shape \(3,\)"),
        ({"x": RAGGED, "lengths": [2, 4]}, ValueError, "lengths: expected None, as x is a Ragged"),
        ({"lengths": [1, -1, 2]}, ValueError, "lengths: expected values from 0 to 4.* got -1 at index 1"),
        ({"lengths": [1, 2, 5]}, ValueError, "lengths: expected values from 0 to 4.* got 5 at index 2"),
        ({"lengths": [1, 2**32 + 1, 2]}, ValueError, "lengths: expected values from 0 to 4.* got 4294967297"),
        ({"lengths": [1, 2**70, 2]}, TypeError, "lengths: expected integers that fit in 64 bits"),
        ({"lengths": [1, 2.5, 2]}, ValueError, r"lengths: expected integers .* got 2\.5 at index 1"),
        ({"lengths": [1, np.nan, 2]}, ValueError, "lengths: expected integers .* got nan at index 1"),
        ({"lengths": [True, False, True]}, TypeError, "lengths: expected integers .* got dtype bool"),
        ({"lengths": [1, 2]}, ValueError, "lengths: expected 3, one for each sequence, got 2"),
        ({"state": H}, TypeError, r"state: expected a pair \(h, c\), got one ndarray"),
        ({"state": (None, H)}, TypeError, r"state: expected a pair \(h, c\), got \(NoneType, ndarray\)"),
        ({"state": (H[:, :1], H)}, ValueError, r"state's h: expected shape \(1, 3, 17\).* got \(1, 1, 17\)"),
        ({"state": (H, H[0])}, ValueError, r"state's c: expected shape \(1, 3, 17\).* got \(3, 17\)"),
        ({"resets": np.zeros((3, 4), bool)}, ValueError, r"resets: expected shape \(4, 3\).* got \(3, 4\)"),
        ({"x": RAGGED, "resets": rk.Ragged(np.zeros(6), [0, 3, 6])}, ValueError, "resets: expected the sequences of x"),
        ({"return_cells": "no"}, TypeError, "return_cells: expected True or False, got 'no'"),
    ],
)
def test_call_and_the_next_one_works(arguments, error, message):
    net = make("lstm")
    with pytest.raises(error, match=message):
        net(**{"x": X} | arguments)
    assert_matches_reference(net, X)


@pytest.mark.parametrize(
    ("x", "state", "error", "message"),
    [
        (X, None, ValueError, r"x: expected one step \[batch, 5\] or \[5\], got shape \(4, 3, 5\)"),
        (normal(3, 4), (H, H), ValueError, r"x: expected one step .* got shape \(3, 4\)"),
        (RAGGED, None, TypeError, "x: expected one step .* got a Ragged"),
        (X[0], H, TypeError, r"state: expected a pair \(h, c\)"),
        (X[0], (H, None), TypeError, r"state: expected a pair \(h, c\)"),
        (X[0], (H, H, H), TypeError, r"state: expected a pair \(h, c\)"),
        (X[0], (H, H[:, :2]), ValueError, r"state's c: expected shape \(1, 3, 17\).* got \(1, 2, 17\)"),
        (X[0], (normal(1, 3, 16), H), ValueError, r"state's h: expected shape \(1, 3, 17\).* got \(1, 3, 16\)"),
        (X[0], (normal(2, 3, 17), H), ValueError, r"state's h: expected shape \(1, 3, 17\).* got \(2, 3, 17\)"),
        (X[0, 0], (H, H), ValueError, r"state's h: expected shape \(1, 17\).* got \(1, 3, 17\)"),
    ],
)
def test_step_checks_as_much_once_it_is_warm(x, state, error, message):
    net = make("lstm")
    net.step(X[0], (H, H))
    with pytest.raises(error, match=message):
        net.step(x, state)


@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
def test_step_needs_a_forward_layer(direction):
    net = make("gru", **{direction: True})
    net(X)
    with pytest.raises(ValueError, match="step: expected a forward layer"):
        net.step(X[0])


def test_only_an_lstm_has_cells():
    with pytest.raises(ValueError, match="return_cells: expected False, as a GRU has no cell state"):
        make("gru")(X, return_cells=True)


def test_an_unknown_instruction_set(monkeypatch):
    monkeypatch.setenv("RNNKIT_ISA", "avx3")
    with pytest.raises(ValueError, match=r"RNNKIT_ISA.*: expected .*baseline.* got 'avx3'"):
        make("gru")(X)


@pytest.mark.parametrize(("threads", "error"), [(0, ValueError), (1.5, TypeError)])
def test_a_bad_thread_count(threads, error, set_threads):
    with pytest.raises(error, match=f"expected .* got {threads}"):
        set_threads(threads)
