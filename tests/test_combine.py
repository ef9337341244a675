import numpy as np
import pytest

import rnnkit as rk
from tests.agreement import FLOORS, assert_close, assert_same_results, parts
from tests.variants import make, normal, random_ragged

SOME_VARIANTS = ["lstm", "lstm-everything", "gru-no-bias", "gru-paddle", "rnn-relu"]


def joined(*states):
    return [np.concatenate(same) for same in zip(*map(parts, states), strict=True)]


@pytest.mark.parametrize("made_reversed", [False, True])
@pytest.mark.parametrize("variant", SOME_VARIANTS)
def test_bidirectional_equals_its_halves(variant, made_reversed):
    forward, backward = make(variant), make(variant, seed=1, reverse=made_reversed)
    x = random_ragged(forward, [3, 0, 5])
    (ahead, first), (behind, second) = forward(x), backward.to(reverse=True)(x)
    want = np.hstack([ahead.data, behind.data]), joined(first, second)
    assert_same_results(rk.bidirectional(forward, backward)(x), want, FLOORS["float32"])


def test_the_halves_may_have_different_activations():
    forward, backward = make("rnn"), make("rnn", activation=("elu", 0.5), reverse=True)
    x = normal(6, 5)
    assert_close(
        rk.bidirectional(forward, backward)(x)[0], np.hstack([forward(x)[0], backward(x)[0]]), FLOORS["float32"]
    )


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("variant", SOME_VARIANTS)
def test_stack_equals_its_layers_in_turn(variant, bidirectional):
    lower = make(variant, num_layers=10, bidirectional=bidirectional)  # so that names reach two digits
    x = random_ragged(lower, [3, 0, 5])
    middle, first = lower(x)
    upper = make(variant, middle.data.shape[1], num_layers=2, bidirectional=bidirectional, seed=1)
    y, second = upper(middle)
    assert_same_results(rk.stack([lower, upper])(x), (y, joined(first, second)), FLOORS["float32"])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rk.bidirectional(make("lstm"), make("gru")), TypeError, "backward: expected LSTM.* got GRU"),
        (lambda: rk.bidirectional(make("lstm"), make("lstm-clipped")), ValueError, "backward: expected clip=None"),
        (lambda: rk.bidirectional(make("gru"), make("gru", 6)), ValueError, "backward: expected input_size=5.* got 6"),
        (lambda: rk.bidirectional(make("gru", reverse=True), make("gru")), ValueError, "forward: expected reverse=F"),
        (lambda: rk.bidirectional(make("gru", num_layers=2), make("gru")), ValueError, "forward: expected one layer"),
        (lambda: rk.stack([]), ValueError, "layers: expected at least one"),
        (lambda: rk.stack(make("gru")), TypeError, "layers: expected a list of layers, got GRU"),
        (lambda: rk.stack([make("gru"), None]), TypeError, r"layers\[1\]: expected an rnnkit layer"),
        (lambda: rk.stack([make("gru"), make("gru")]), ValueError, r"layers\[1\]: expected input_size=17.* got 5"),
        (lambda: rk.stack([make("gru"), make("gru", 17, reverse=True)]), ValueError, "expected reverse=False"),
        (lambda: rk.stack([make("rnn"), make("rnn-relu", 17)]), ValueError, "expected activation='tanh'.* got 'relu'"),
    ],
)
def test_mismatches_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
