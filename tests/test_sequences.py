"""Lengths, padding, states and resets, in every form of input."""

import numpy as np
import pytest

import rnnkit as rk
from tests.agreement import FLOORS, assert_close, assert_matches_reference, assert_same_results, named, parts
from tests.variants import EQUATIONS, make, normal, random_ragged, random_resets, random_state

ROUNDING = FLOORS["float32"]
LENGTHS = [3, 5, 1, 4]  # the order that sorts them is not its own inverse


@pytest.fixture(params=EQUATIONS)
def variant(request):
    return request.param


@pytest.fixture(params=["sequence", "batch"])
def net(request, variant, backend):
    return make(variant, num_layers=2, bidirectional=True, backend=backend, schedule=request.param)


def select(state, sequences):
    chosen = tuple(part[:, sequences] for part in parts(state))
    return chosen if len(chosen) == 2 else chosen[0]


@pytest.mark.parametrize("lengths", [[3, 0, 2], [0, 0, 0], [0, 4], [4, 0], [0], []], ids=str)
def test_an_empty_sequence_keeps_its_initial_state(net, lengths):
    x, state, empty = random_ragged(net, lengths), random_state(net, len(lengths)), np.equal(lengths, 0)
    for form, given in ((x, None), (rk.pad(x), lengths), (rk.pad(x, value=1, length=5), lengths)):
        _, final = assert_matches_reference(net, form, state, given)
        np.testing.assert_equal(select(final, empty), select(state, empty))
        _, final = assert_matches_reference(net, form, None, given)
        assert not any(part.any() for part in parts(select(final, empty)))


@pytest.mark.parametrize("shape", [(0, 3, 5), (4, 0, 5), (0, 0, 5), (0, 5)], ids=str)
def test_no_steps_or_no_sequences(net, shape):
    assert_matches_reference(net, np.zeros(shape), random_state(net, *shape[1:-1]))
    assert_matches_reference(net, np.zeros(shape))


def test_a_sequence_alone_gives_what_it_gives_in_a_batch(net):
    x, state = random_ragged(net, LENGTHS), random_state(net, len(LENGTHS))
    y, final = net(x, state)
    for s, sequence in enumerate(x):
        assert_same_results(net(sequence, select(state, s)), (y[s], select(final, s)), ROUNDING)


def test_padding_is_never_read_and_comes_out_zero(net):
    x, cells = random_ragged(net, LENGTHS), isinstance(net, rk.LSTM)
    want = net(x, return_cells=cells)
    for length in (5, 9):
        padded = rk.pad(x, value=np.nan, length=length)
        net(np.full_like(padded, np.nan), return_cells=cells)  # leaves NaN in whatever memory is recycled
        y, state, *rest = assert_matches_reference(net, padded, lengths=LENGTHS, return_cells=cells)
        assert not any(array[np.isnan(padded[..., 0])].any() for array in (y, *rest))
        assert_same_results((rk.unpad(y, LENGTHS), state, *(rk.unpad(c, LENGTHS) for c in rest)), want, ROUNDING)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_step_shows_in_its_own_sequence_only(net, bad):
    x = random_ragged(net, LENGTHS)
    x[1][2, 0] = bad
    y, _ = assert_matches_reference(net, x)
    assert [np.isnan(sequence).any() for sequence in y] == [False, np.isnan(bad), False, False]


def test_batch_first(variant, backend):
    net = make(variant, bidirectional=True, batch_first=True, backend=backend)
    assert_matches_reference(net, normal(4, 6, 5), random_state(net, 4), LENGTHS, random_resets(4, 6))
    assert_matches_reference(net, normal(6, 5), random_state(net), resets=random_resets(6))
    assert_matches_reference(net, random_ragged(net, LENGTHS))


def test_one_sequence_may_have_a_length(net):
    for length in (4, [4], 0):
        assert_matches_reference(net, normal(6, 5), random_state(net), length)


def test_nested_offsets_run_the_innermost_sequences(net):
    x = rk.Ragged(normal(9, 5), [[0, 2, 3], [0, 2, 5, 9]])
    assert_same_results(assert_matches_reference(net, x), net(rk.Ragged(x.data, [0, 2, 5, 9])))


def test_a_reset_cuts_a_sequence_in_two_in_both_directions(net):
    x = normal(9, 5)
    y, _ = net(x, resets=np.isin(np.arange(9), [3, 4, 8]))
    assert_close(y, net(rk.Ragged(x, [0, 3, 4, 8, 9]))[0], ROUNDING)


def test_a_reset_at_the_start_discards_the_forward_state_only(variant, backend):
    net, x = make(variant, bidirectional=True, backend=backend), normal(5, 2, 5)
    state, resets = random_state(net, 2), np.arange(10).reshape(5, 2) < 2
    result = assert_matches_reference(net, x, state, resets=resets)
    for part in parts(state):
        part[0] = 0
    assert_same_results(result, net(x, state), ROUNDING)


def test_not_even_nan_passes_a_reset(net):
    x = normal(6, 5)
    x[2:4] = np.nan
    y, _ = assert_matches_reference(net, x, resets=[0, 0, 1, 0, 1, 0])
    assert np.isnan(y).any(axis=1).tolist() == [False, False, True, True, False, False]


def test_resets_in_padding_do_nothing(net):
    x, state = normal(6, 4, 5), random_state(net, 4)
    lengths = [3, 5, 0, 4]
    assert_same_results(net(x, state, lengths, np.arange(6)[:, None] >= lengths), net(x, state, lengths), ROUNDING)


def test_resets_may_be_ragged(net):
    x = random_ragged(net, LENGTHS)
    assert_matches_reference(net, x, resets=x.with_data(random_resets(sum(LENGTHS))))


def test_a_layer_remembers_nothing_of_earlier_shapes(variant, backend):
    net = make(variant, backend=backend)
    for lengths in ([74, 74], [75, 74], [1, 75], [74, 74], [1, 75], [75, 74], [74, 74]):
        x = random_ragged(net, lengths)
        assert_same_results(net(x), net.to("cpu")(x))


def test_results_outlive_later_calls_and_share_no_memory(net):
    x, state = normal(1, 3, 5), random_state(net, 3)
    arrays = list(named(net(x, state)).values())
    copies = [array.copy() for array in arrays]
    net(-x, state)
    np.testing.assert_equal(arrays, copies)
    for i, array in enumerate(arrays):
        assert not any(np.shares_memory(array, other) for other in (x, *parts(state), *arrays[:i]))


@pytest.mark.parametrize("schedule", ["sequence", "batch"])
def test_long_sequences_across_chunks_of_steps(variant, backend, schedule):
    net = make(variant, 3, 8, num_layers=2, bidirectional=True, backend=backend, schedule=schedule)
    lengths = [257, 600, 1, 256, 129, 31]
    resets = random_resets(sum(lengths), rate=0.01)
    assert_matches_reference(net, random_ragged(net, lengths), random_state(net, len(lengths)), resets=resets)
