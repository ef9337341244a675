import copy
import pickle

import numpy as np
import pytest
import torch

import rnnkit as rk
from tests.agreement import assert_result_matches, assert_same_results, parts
from tests.variants import EQUATIONS, make, normal, random_ragged, random_resets, random_state

X = normal(6, 3, 5)


def with_default(variant, *sizes, batch=(), **options):
    net = make(variant, *sizes, **options)
    net.default_state = random_state(net, *batch, seed=options.get("seed", 0) + 2)
    return net


def for_batch(state, size):
    repeated = tuple(np.repeat(part[:, None], size, axis=1) for part in parts(state))
    return repeated if len(repeated) == 2 else repeated[0]


@pytest.mark.parametrize("variant", EQUATIONS)
def test_every_form_of_call_starts_from_it(variant):
    net = with_default(variant, num_layers=2)
    state, ragged, resets = for_batch(net.default_state, 3), random_ragged(net, [2, 0, 4]), random_resets(6, 3)
    assert_result_matches(net(X), net, X, state)
    assert_result_matches(net(torch.from_numpy(X)), net, X, state)
    assert_result_matches(net(ragged), net, ragged, state)
    assert_result_matches(net(X, resets=resets), net, X, state, resets=resets)
    assert_result_matches(net(X[:, 0]), net, X[:, 0], net.default_state)
    assert_same_results(net.step(X[0]), net.step(X[0], state))
    assert_same_results(net.step(X[0, 0]), net.step(X[0, 0], net.default_state))


def test_a_given_state_wins_and_none_restores_zeros():
    net, plain = with_default("lstm"), make("lstm")
    state = random_state(net, 3, seed=9)
    assert_same_results(net(X, state), plain(X, state))
    net.default_state = None
    assert_same_results(net(X), plain(X))


def test_one_with_a_batch_axis_serves_that_batch_only():
    net = with_default("gru", batch=[3])
    assert_result_matches(net(X), net, X, net.default_state)
    with pytest.raises(ValueError, match="default is for 3 sequences and x has 2"):
        net(X[:, :2])


def test_it_is_a_private_copy():
    net, state = make("gru"), np.ones((1, 17))
    net.default_state = state
    state[:] = net.default_state[:] = 0
    assert (net.default_state == 1).all()


def test_it_survives_pickles_copies_and_moves():
    net = with_default("lstm-projected", bidirectional=True)
    for again in (pickle.loads(pickle.dumps(net)), copy.copy(net), net.to(dtype="float64"), net.to("cuda").to("cpu")):
        assert_result_matches(again(X), again, X, for_batch(net.default_state, 3))


@pytest.mark.parametrize("merge", [lambda a, b: rk.bidirectional(a, b), lambda a, b: rk.stack([a, b])])
def test_merged_layers_keep_theirs(merge):
    plain, started = make("lstm", 17), with_default("lstm", 17, seed=1)
    assert merge(plain, plain).default_state is None
    for got, own in zip(merge(plain, started).default_state, started.default_state, strict=True):
        assert np.array_equal(got, np.concatenate([np.zeros_like(own), own]))
    with pytest.raises(ValueError, match=r"one batch size, got sizes \[2, 3\]"):
        merge(with_default("gru", 17, batch=[2]), with_default("gru", 17, batch=[3]))


@pytest.mark.parametrize(
    ("state", "error", "message"),
    [
        (np.zeros((1, 17)), TypeError, r"state: expected a pair \(h, c\)"),
        ((np.zeros((1, 17)), np.zeros(17)), ValueError, r"state's c: expected shape \(1, 17\) or .* got \(17,\)"),
    ],
)
def test_a_wrong_one_is_refused(state, error, message):
    with pytest.raises(error, match=message):
        make("lstm").default_state = state
