"""A layer as an object: its options, weights, plan and saved form."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

import rnnkit as rk
from tests.agreement import FLOORS, assert_matches_reference, assert_same_results
from tests.variants import VARIANTS, make, normal

X = normal(6, 3, 5)


class Tagger(rk.GRU):
    def __init__(self, tags):
        super().__init__(5, len(tags))
        self.tags = tags


@pytest.mark.parametrize("variant", VARIANTS)
def test_options_and_repr_make_the_same_layer_again(variant):
    net = make(variant, num_layers=2, bidirectional=True)
    for again in (type(net)(**net.options), eval(repr(net), vars(rk))):
        assert again.options == net.options
        np.testing.assert_equal(again.state_dict(), net.state_dict())


def test_repr_shows_only_what_is_not_a_default():
    assert repr(rk.GRU(3, 4, gate_activation="Sigmoid", dtype=np.float32)) == "GRU(3, 4)"
    assert repr(rk.LSTM(3, 4, 2, peepholes=True, clip=1)) == "LSTM(3, 4, num_layers=2, peepholes=True, clip=1.0)"


def test_weights_follow_the_seed():
    first, again, other, unseeded, unseeded_again = (
        rk.RNN(3, 4, seed=seed).state_dict()["weight_hh_l0"].tolist() for seed in (1, 1, 2, None, None)
    )
    assert first == again != other
    assert unseeded != unseeded_again


def test_loaded_weights_replace_the_packed_ones(backend):
    net, other = make("lstm-peepholes", backend=backend), make("lstm-peepholes", backend=backend, seed=1)
    net(X), net.step(X[0])
    net.load_state_dict(other.state_dict())
    assert_same_results(net.step(X[0]), other.step(X[0]))
    assert_same_results(net(X), other(X))


def test_the_layer_shares_no_memory_with_state_dicts():
    net, given = make("gru"), make("gru", seed=1).state_dict()
    net.load_state_dict(given)
    for array in (*given.values(), *net.state_dict().values()):
        array[...] = 0
    assert_same_results(net(X), make("gru", seed=1)(X))


def test_weights_load_from_an_npz_file(tmp_path):
    net, other = make("lstm"), make("lstm", seed=1)
    np.savez(tmp_path / "weights.npz", **other.state_dict())
    with np.load(tmp_path / "weights.npz") as file:
        net.load_state_dict(file)
    assert_same_results(net(X), other(X))


def test_a_bad_state_dict_names_every_fault_and_changes_nothing():
    net, weights = make("gru"), make("gru", seed=1).state_dict()
    weights["weight_ih_l1"] = weights.pop("bias_ih_l0")
    weights["weight_ih_l0"] = weights["weight_ih_l0"].T
    message = r"missing bias_ih_l0; unexpected weight_ih_l1; weight_ih_l0: expected shape \(51, 5\), got \(5, 51\)"
    with pytest.raises(ValueError, match=message):
        net.load_state_dict(weights)
    assert_same_results(net(X), make("gru")(X))


def test_to_makes_an_independent_layer():
    net = make("lstm")
    wider = net.to("cpu", dtype="float64")
    assert_same_results(assert_matches_reference(wider, X), net(X), FLOORS["float32"])
    wider.load_state_dict(make("lstm", seed=1).state_dict())
    assert_same_results(net(X), make("lstm")(X))


def test_a_closed_layer_still_works(backend):
    with make("lstm", backend=backend) as net:
        whole, step = net(X), net.step(X[0])
    net.close()
    assert_same_results(net.step(X[0]), step)
    assert_same_results(net(X), whole)


def test_plan_says_how_a_call_would_run(set_threads):
    net, large = rk.LSTM(64, 128), np.zeros((50, 64, 64), np.float32)
    for threads in (1, 2):
        set_threads(threads)
        plan = net.plan(large)
        assert (plan.device, plan.backend, plan.schedule, plan.threads) == ("cpu", "fused", "batch", threads)
        assert all(str(field) in str(plan) for field in (plan.backend, plan.kernel, plan.schedule, plan.threads))


@pytest.mark.parametrize("variant", VARIANTS)
def test_pickle_and_copies_after_a_call(variant):
    net = make(variant, num_layers=2, bidirectional=True, seed=None)
    before, result = pickle.dumps(net), net(X)
    assert pickle.dumps(net) == before  # no packed weights or caches
    for again in (pickle.loads(before), copy.deepcopy(net), copy.copy(net)):
        assert again.options == net.options
        assert_same_results(again(X), result)


def test_a_subclass_keeps_its_type_and_attributes():
    net = Tagger(["noun", "verb"])
    again = pickle.loads(pickle.dumps(net))
    assert (type(again), again.tags) == (Tagger, ["noun", "verb"])
    assert_same_results(again(X), net(X))


def test_pickles_of_format_1_open():
    """(layer, Ragged input, the reference's result) for each cell, pickled by release 0.1.0. Never regenerate it."""
    stored = pickle.loads((Path(__file__).parent / "data" / "format_1.pickle").read_bytes())
    assert [type(net) for net, _, _ in stored] == [rk.LSTM, rk.GRU, rk.RNN]
    for net, x, result in stored:
        assert_same_results(net(x), result, FLOORS["float32"])


def test_a_pickle_of_a_later_format_is_refused():
    with pytest.raises(ValueError, match=r"expected format \d+, got 999; upgrade"):
        rk.GRU.__new__(rk.GRU).__setstate__(make("gru").__getstate__() | {"format": 999})
