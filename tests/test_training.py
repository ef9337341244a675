"""What `vjp` and its `backward` promise beyond the numbers: dropout, independence, forms and errors."""

import gc
import itertools
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rnnkit as rk
from tests.agreement import FLOORS, assert_close, assert_same_results, named, parts
from tests.derivatives import assert_matches_differences, assert_same_gradients, cotangents, flat, gradients_of, pull
from tests.processes import run_script
from tests.variants import EQUATIONS, make, normal, random_ragged, random_resets, random_state

LENGTHS = [3, 0, 5, 1, 4]


def stacked(variant="lstm", **options):
    return make(variant, **{"num_layers": 2, "bidirectional": True} | options)


@pytest.mark.parametrize("variant", [*EQUATIONS, "lstm-peepholes", "gru-no-bias"])
def test_skipping_a_gradient_changes_no_other(variant):
    net = stacked(variant)
    result, backward = net.vjp(random_ragged(net, LENGTHS), random_state(net, 5))
    given = cotangents(result)
    everything = flat(pull(backward, given))
    for size in range(3):
        for wrt in itertools.combinations(("x", "state", "params"), size):
            gradients = pull(backward, given, wrt=wrt)
            assert {name for name, value in gradients._asdict().items() if value is not None} == set(wrt)
            assert_same_gradients(flat(gradients), {name: everything[name] for name in flat(gradients)})


@pytest.mark.parametrize("only", ["y", "h", "c", "cells"])
def test_a_gradient_left_out_is_zero(only):
    net = stacked()
    result, backward = net.vjp(random_ragged(net, LENGTHS), return_cells=True)
    given = cotangents(result)
    zeroed = {name: array * (name == only) for name, array in given.items()}
    assert_same_gradients(flat(pull(backward, {"c": None} | {only: given[only]})), flat(pull(backward, zeroed)))
    assert not any(array.any() for array in flat(backward()).values())


@pytest.mark.parametrize("variant", EQUATIONS)
def test_no_state_is_a_zero_state(variant):
    net = stacked(variant)
    x = random_ragged(net, LENGTHS)
    zeros = tuple(0 * part for part in parts(random_state(net, 5)))
    assert_same_gradients(gradients_of(net, x), gradients_of(net, x, zeros if len(zeros) == 2 else zeros[0]))


def test_the_default_state_is_used():
    net, x = make("gru"), normal(4, 3, 5)
    want = gradients_of(net, x, random_state(net, 3))
    net.default_state = random_state(net, 3)
    assert_same_gradients(gradients_of(net, x), want)


def test_nothing_done_afterwards_changes_the_gradients(backend):
    net = stacked("lstm-projected", backend=backend, dropout=0.3)
    x, state, lengths, resets = normal(5, 5, 5), random_state(net, 5), np.array(LENGTHS), random_resets(5, 5)
    want = gradients_of(net, x, state, lengths, resets, True, seed=1)
    result, backward = net.vjp(x, state, lengths, resets, True, seed=1)
    given = cotangents(result)
    kept = {name: array.copy() for name, array in given.items()}
    for array in (x, *state, lengths, resets, *named(result).values()):
        array[...] = 1
    net.load_state_dict(stacked("lstm-projected", seed=9).state_dict())
    _, other = net.vjp(x)
    first = flat(pull(backward, given))
    assert_same_gradients(first, want)
    pull(other, {"y": given["y"]})
    for array in first.values():
        array[...] = np.nan
    net.close()
    del net
    assert_same_gradients(flat(pull(backward, given)), want)
    assert_same_gradients(given, kept)


def test_gradients_share_no_memory_and_backward_holds_no_argument():
    net, x = make("lstm"), normal(4, 3, 5)
    result, backward = net.vjp(x)
    arrays = flat(pull(backward, cotangents(result))).values()
    assert all(array.flags.c_contiguous and array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))
    references = [weakref.ref(x), weakref.ref(result[0])]
    del x, result
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_threads_may_share_a_layer_and_a_backward():
    net, x = stacked(hidden_size=64), normal(20, 9, 5)
    result, backward = net.vjp(x)
    given = cotangents(result)
    want = flat(pull(backward, given))
    with ThreadPoolExecutor(8) as pool:
        for got in pool.map(lambda i: flat(pull(net.vjp(x)[1] if i % 2 else backward, given)), range(32)):
            assert_same_gradients(got, want)


@pytest.mark.parametrize("variant", EQUATIONS)
def test_padding_is_never_read_and_has_no_gradient(variant):
    net = stacked(variant)
    x, state = random_ragged(net, LENGTHS), random_state(net, 5)
    result, backward = net.vjp(x, state, return_cells=isinstance(net, rk.LSTM))
    given = cotangents(result)
    want = pull(backward, given)
    _, backward = net.vjp(rk.pad(x, value=np.nan, length=9), state, LENGTHS, return_cells="cells" in given)
    given |= {name: rk.pad(x.with_data(given[name]), value=np.nan, length=9) for name in given.keys() & {"y", "cells"}}
    assert_same_gradients(flat(pull(backward, given)), flat(want._replace(x=rk.pad(want.x, length=9))))


@pytest.mark.parametrize("variant", EQUATIONS)
def test_a_nan_stays_in_its_episode(variant, isa):
    net, x, resets = stacked(variant), normal(6, 8, 5), np.zeros((6, 8), bool)
    x[2, 1, 0], resets[[2, 4], 1] = np.nan, True
    spoilt = np.isnan(gradients_of(net, x, None, None, resets)["x"]).any(axis=-1)
    assert np.argwhere(spoilt).tolist() == [[2, 1], [3, 1]]


@pytest.mark.parametrize(("shape", "lengths"), [((3, 3), [0, 0, 0]), ((0, 3), None), ((4, 0), None)])
def test_without_steps_the_state_gradient_passes_through(shape, lengths):
    net = stacked()
    result, backward = net.vjp(normal(*shape, 5), random_state(net, shape[1]), lengths)
    given = cotangents(result)
    zeros = {name: np.zeros_like(array) for name, array in net.state_dict().items()}
    want = {"x": np.zeros((*shape, 5)), "h": given["h"], "c": given["c"]} | zeros
    assert_same_gradients(flat(pull(backward, given)), want)


@pytest.mark.parametrize("shape", [(70_000, 1), (1, 70_000)])
def test_many_steps_or_sequences(shape):
    net, x = make("lstm", 2, 4), normal(*shape, 2)
    assert_same_gradients(gradients_of(net, x), gradients_of(net.to(dtype="float64"), x), FLOORS["float32"])


def test_gradients_of_any_strides_and_dtype():
    net = make("gru")
    (y, h), backward = net.vjp(normal(4, 3, 5))
    dy, dh = normal(*y.shape), normal(*h.shape)
    want = flat(backward(dy, dh))
    for change in (np.asfortranarray, np.float64, np.ndarray.tolist, lambda array: array[::-1].copy()[::-1]):
        assert_same_gradients(flat(backward(change(dy), change(dh))), want)
    assert_same_gradients(flat(backward(np.broadcast_to(1, y.shape))), flat(backward(np.ones_like(y))))


def test_ragged_gradients_keep_nested_offsets():
    x = rk.Ragged(normal(9, 5), [[0, 2, 3], [0, 2, 5, 9]])
    (y, _), backward = make("rnn").vjp(x)
    dx = backward(y, wrt="x").x
    assert [level.tolist() for level in dx.lod] == [[0, 2, 3], [0, 2, 5, 9]]
    assert_close(dx, backward(y.data).x, 0)


def masks(probability, **options):
    """What dropout multiplies by, seen through two layers that copy their input."""
    net = rk.RNN(70, 70, 2, activation="identity", bias=False, dropout=probability)
    net.load_state_dict({key: np.eye(70) * ("_ih" in key) for key in net.state_dict()})
    (y, h), _ = net.vjp(np.ones((40, 30, 70)), **options)
    assert (h[0] == 1).all()  # the state is never dropped
    assert (net(np.ones((2, 70)))[0] == 1).all()
    return y


@pytest.mark.parametrize("probability", [0.1, 0.5, 0.9])
def test_dropout_keeps_the_mean_with_independent_draws(probability):
    mask = masks(probability, seed=0)
    assert np.unique(mask).tolist() == [0, np.float32(1 / (1 - probability))]
    four_sigmas = 4 / np.sqrt(mask.size)
    assert abs(np.mean(mask == 0) - probability) < four_sigmas / 2
    for other in (masks(probability, seed=1), *(np.roll(mask, 1, axis) for axis in range(3))):
        assert abs(np.corrcoef(mask.ravel(), other.ravel())[0, 1]) < four_sigmas


def test_dropout_follows_seed_and_training():
    assert np.array_equal(masks(0.5, seed=2**70), masks(0.5, seed=2**70))
    assert not np.array_equal(masks(0.5), masks(0.5))
    assert (masks(0.5, training=False) == 1).all()
    assert not masks(1.0).any()


def test_a_seed_gives_one_mask_in_every_form(isa):
    net = stacked(num_layers=3, dropout=0.4)
    x = random_ragged(net, LENGTHS)
    (y, state), _ = net.vjp(x, seed=3)
    padded, _ = net.to(dtype="float64", schedule="sequence").vjp(rk.pad(x, length=8), None, LENGTHS, seed=3)
    assert_same_results((rk.pad(y, length=8), state), padded, FLOORS["float32"])


@pytest.mark.parametrize("variant", EQUATIONS)
def test_gradients_under_dropout(variant):
    net = stacked(variant, num_layers=3, dropout=0.4, dtype="float64")

    def run(weights, *arguments):
        return named(net.from_state_dict(weights, **net.options).vjp(*arguments, isinstance(net, rk.LSTM), seed=3)[0])

    x, state = random_ragged(net, LENGTHS, dtype="float64"), random_state(net, 5, dtype="float64")
    assert_matches_differences(net, x, state, run=run, seed=3)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"dy": np.ones((4, 3, 16))}, ValueError, r"dy: expected shape \(4, 3, 17\).* got \(4, 3, 16\)"),
        ({"dy": 1.0}, ValueError, r"dy: expected shape \(4, 3, 17\).* got \(\)"),
        ({"dy": np.ones((4, 3, 17), complex)}, TypeError, "dy: expected real numbers"),
        ({"dy": rk.Ragged(np.ones((12, 17)), [0, 12])}, ValueError, "dy: expected the form and the sequences of x"),
        ({"dstate": np.ones((1, 3, 17))}, TypeError, r"dstate: expected a pair \(dh, dc\).* got one ndarray"),
        ({"dstate": (None, np.ones((1, 1, 17)))}, ValueError, r"dstate's dc: expected shape \(1, 3, 17\)"),
        ({"dcells": np.ones((4, 3, 17))}, ValueError, "dcells: expected None, as vjp was called without return_cells"),
        ({"wrt": ("x", "weights")}, ValueError, "wrt: expected one of 'x', 'state', 'params', got 'weights'"),
        ({"wrt": None}, ValueError, "wrt: expected one of .* got None"),
    ],
)
def test_bad_gradients_are_refused_and_the_next_call_works(arguments, error, message):
    (y, _), backward = make("lstm").vjp(normal(4, 3, 5))
    want = flat(backward(y))
    with pytest.raises(error, match=message):
        backward(**arguments)
    assert_same_gradients(flat(backward(y)), want)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"seed": -1}, ValueError, "seed: expected at least 0, got -1"),
        ({"training": "no"}, TypeError, "training: expected True or False"),
        ({"return_cells": True}, ValueError, "return_cells: expected False, as a GRU has no cell state"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        make("gru").vjp(normal(4, 3, 5), **options)


def test_a_signal_stops_a_long_backward_which_then_still_works():
    run_script("""
        import signal, numpy as np, rnnkit as rk
        x = np.ones((2000, 1, 4), np.float32)
        (y, _), backward = rk.LSTM(4, 1024, seed=0).vjp(x)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        try:
            backward(y)
        except KeyboardInterrupt:
            assert np.isfinite(backward(y, wrt="x").x.sum())
        else:
            raise SystemExit("not interrupted")
    """)


def test_records_are_released():
    run_script("""
        import resource, numpy as np, rnnkit as rk
        net = rk.LSTM(8, 32, 2, seed=0)
        def peak_after(calls):
            for i in range(calls):
                (y, _), backward = net.vjp(np.ones((20 + i % 7, 10 + i % 5, 8), np.float32))
                backward(y)
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        before = peak_after(100)
        assert peak_after(500) - before < 8192  # KiB; the records alone take 250 MiB
    """)
