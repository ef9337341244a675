"""Agreement with ONNX Runtime, the one peer that has clip, coupled gates and all the activations."""

import numpy as np
import pytest

from benchmarks import twins
from tests import reference
from tests.agreement import assert_same_results, parts
from tests.variants import VARIANTS, make, normal, random_state

LENGTHS = [3, 7, 1, 5]  # none is 0, for which ONNX Runtime drops the initial state
TOLERANCE = 1e-5  # its sigmoid and tanh are approximations, good to an absolute error only


def assert_agrees(net, x):
    state, layers = random_state(net, len(LENGTHS)), net.options["num_layers"]
    session = twins.onnxruntime_session(twins.onnx_model(net, *x.shape[:2], with_lengths=True, with_state=True), 1)
    y, *finals = session.run(None, twins.onnx_feed(x, LENGTHS, parts(state), layers))
    count = len(parts(state))
    assert_same_results(
        net(x, state, LENGTHS), (y, [np.concatenate(finals[i::count]) for i in range(count)]), TOLERANCE
    )


@pytest.mark.parametrize("direction", [{}, {"reverse": True}, {"bidirectional": True}], ids=str)
@pytest.mark.parametrize("variant", [name for name, (_, own) in VARIANTS.items() if own.get("origin_mode", True)])
def test_variant(variant, direction, backend):
    unprojected = {"proj_size": 0} if variant.startswith("lstm") else {}
    assert_agrees(make(variant, num_layers=2, backend=backend, **direction, **unprojected), normal(7, 4, 5))


@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
@pytest.mark.parametrize(
    ("variant", "role"),
    [
        ("lstm-peepholes", "gate_activation"),
        ("lstm", "candidate_activation"),
        ("lstm-clipped", "cell_activation"),
        ("gru", "gate_activation"),
        ("gru-reset-before", "candidate_activation"),
        ("rnn", "activation"),
    ],
)
def test_each_activation_in_each_role(variant, role, activation):
    assert_agrees(make(variant, **{role: activation}), normal(7, 4, 5))


def test_activations_by_direction():
    gates = [("hard_sigmoid", 0.3, 0.4), "sigmoid"]
    candidates = [("elu", 0.5), ("affine", 0.6, 0.1)]
    assert_agrees(
        make("lstm", bidirectional=True, gate_activation=gates, candidate_activation=candidates), normal(7, 4, 5)
    )


def test_thresholded_relu_is_zero_at_the_threshold():
    net, x = make("rnn", 1, 1, bias=False, activation=("thresholded_relu", 0.5)), np.full((7, 4, 1), 0.5, np.float32)
    net.load_state_dict({"weight_ih_l0": [[1]], "weight_hh_l0": [[0]]})
    x[0] = 0.75
    assert_agrees(net, x)
    assert net(x)[0][:2, 0, 0].tolist() == [0.75, 0]
