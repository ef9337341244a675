"""Agreement with the outputs of paddlepaddle 2.6.2 that tests/data/make_paddle.py stored."""

import json
from pathlib import Path

import numpy as np
import pytest

import rnnkit as rk
from tests.agreement import assert_close
from tests.variants import normal

TOLERANCE = 1e-5  # Paddle clamps the arguments of its activations

with np.load(Path(__file__).parent / "data" / "paddle.npz") as file:
    STORED = dict(file)


def cases(operator):
    names = sorted({key.partition("/")[0] for key in STORED if key.startswith(f"{operator}-")})
    assert names
    return pytest.mark.parametrize("name", names)


def load(name):
    case = {key.partition("/")[2]: value for key, value in STORED.items() if key.startswith(f"{name}/")}
    return case, json.loads(case["attributes"].item())


@cases("fusion_lstm")
def test_fusion_lstm(name, backend, isa):
    case, attributes = load(name)
    peepholes, schedule = attributes.pop("use_peepholes"), "sequence" if attributes.pop("use_seq") else "batch"
    weights = case["WeightX"], case["WeightH"], case["Bias"]
    net = rk.LSTM.from_paddle(*weights, **attributes, schedule=schedule, backend=backend)
    assert net.options["peepholes"] == peepholes
    state = (case["H0"][None], case["C0"][None]) if "H0" in case else None
    y, _, cells = net(rk.Ragged.from_lengths(case["X"], case["lengths"]), state, return_cells=True)
    assert_close(y, case["Hidden"], TOLERANCE)
    assert_close(cells, case["Cell"], TOLERANCE)


@cases("gru")
def test_gru(name, backend, isa):
    case, attributes = load(name)
    attributes["candidate_activation"] = attributes.pop("activation", "tanh")
    net = rk.GRU.from_paddle(None, case["Weight"], case["Bias"], **attributes, backend=backend)
    y, _ = net(rk.Ragged.from_lengths(case["Input"], case["lengths"]), case["H0"][None] if "H0" in case else None)
    assert_close(y, case["Hidden"], TOLERANCE)


@cases("sequence_pad")
def test_sequence_pad(name):
    case, attributes = load(name)
    length = None if attributes["padded_length"] == -1 else attributes["padded_length"]
    padded = rk.pad(rk.Ragged.from_lengths(case["X"], case["lengths"]), True, case["PadValue"], length)
    np.testing.assert_array_equal(padded, case["Out"], strict=True)
    np.testing.assert_array_equal(rk.unpad(case["Out"], case["Length"], batch_first=True).data, case["X"])


def test_a_gru_with_input_weights_equals_one_given_projected_input():
    x, weight_x, weight_h, bias = (normal(*shape, dtype="float64") for shape in ((6, 5), (5, 12), (4, 12), (1, 12)))
    y, _ = rk.GRU.from_paddle(weight_x, weight_h, bias)(x)
    assert y.dtype == np.float64
    assert_close(y, rk.GRU.from_paddle(None, weight_h, bias)(x @ weight_x)[0], 1e-12)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(5, 15), (4, 16), (1, 16)], {}, r"weight_x: expected shape \[input, 16\].* got \(5, 15\)"),
        ([(5, 16), (16, 4), (1, 16)], {}, r"weight_h: expected shape \[hidden, 4 \* hidden\], got \(16, 4\)"),
        ([(5, 16), (4, 16), (1, 20)], {}, r"bias: expected shape \(1, 16\) or \(1, 28\).* got \(1, 20\)"),
        ([(5, 16), (4, 16), (1, 16)], {"peepholes": True}, "peepholes: expected False.* got True"),
    ],
)
def test_weights_that_do_not_fit_are_refused(shapes, options, message):
    with pytest.raises(ValueError, match=message):
        rk.LSTM.from_paddle(*map(np.zeros, shapes), **options)
