import copy
import pickle

import numpy as np
import pytest
import torch

import rnnkit as rk

DATA = np.arange(18.0).reshape(9, 2)
NESTED = [[0, 2, 3], [0, 2, 5, 9]]


def test_the_three_constructors_agree():
    sequences = [DATA[:4], DATA[4:4], DATA[4:]]
    for x in (
        rk.Ragged(DATA, [0, 4, 4, 9]),
        rk.Ragged(DATA, [[0, 4, 4, 9]]),
        rk.Ragged(DATA, torch.tensor([0, 4, 4, 9], dtype=torch.int32)),
        rk.Ragged.from_lengths(DATA, [4, 0, 5]),
        rk.Ragged.from_sequences(sequences),
        rk.Ragged.from_sequences(sequence.tolist() for sequence in sequences),
    ):
        assert (len(x), x.offsets.tolist(), x.lengths.tolist(), len(x.lod)) == (3, [0, 4, 4, 9], [4, 0, 5], 1)
        np.testing.assert_array_equal(x.data, DATA, strict=True)
        np.testing.assert_equal(list(x), sequences)


def test_an_empty_list_does_not_turn_token_ids_into_floats():
    assert rk.Ragged.from_sequences([[], [3, 4], []]).data.dtype == np.int64


def test_tensors_stay_tensors():
    x = rk.Ragged.from_sequences([torch.ones(2, 3), torch.zeros(1, 3)])
    assert torch.equal(x[1], torch.zeros(1, 3))


def test_indexing_gives_views():
    x = rk.Ragged(DATA, [0, 4, 9])
    assert x.data is DATA
    for index in (1, -1, np.int32(1), torch.tensor(1)):
        assert np.shares_memory(x[index], DATA)
        np.testing.assert_array_equal(x[index], DATA[4:])
    for index in (2, -3):
        with pytest.raises(IndexError, match=f"expected one of 2 sequences, got {index}"):
            x[index]


def test_nested_offsets():
    x = rk.Ragged(DATA, NESTED)
    assert [level.tolist() for level in x.lod] == NESTED
    assert (len(x), x.lengths.tolist()) == (3, [2, 3, 4])
    assert x.row_offsets(0).tolist() == [0, 5, 9]
    assert rk.Ragged(DATA, [[0, 0, 2], *NESTED]).row_offsets(0).tolist() == [0, 0, 9]
    assert repr(x) == "Ragged(lengths=[2, 3, 4], levels=2, shape=(9, 2), dtype=float64)"


def test_offsets_are_a_private_copy_that_cannot_change():
    offsets = np.array([0, 4, 9])
    original = rk.Ragged(DATA, offsets)
    offsets[1] = 99
    for x in (original, copy.deepcopy(original), pickle.loads(pickle.dumps(original))):
        assert x.offsets.tolist() == [0, 4, 9]
        for array in (x.offsets, x.lengths):
            with pytest.raises(ValueError, match="WRITEABLE"):
                array.setflags(write=True)


def test_data_shrunk_in_place_is_noticed_before_it_is_read():
    x = rk.Ragged(torch.ones(9, 2), [0, 4, 9])
    x.data.resize_(3, 2)
    for use in (rk.pad, rk.GRU(2, 4)):
        with pytest.raises(ValueError, match=r"x\.data: expected 9 rows"):
            use(x)


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([], r"offsets: expected to start at 0, got \[\]"),
        ([1, 9], r"offsets: expected to start at 0, got \[1\]"),
        ([0, 5, 4, 9], "offsets: expected never to decrease, got 4 after 5 at index 2"),
        ([0, 4, 8], "offsets: expected to end at 9, the rows of data, got 8"),
        ([0, 4, 2**32 + 9], "offsets: expected to end at 9, the rows of data, got 4294967305"),
        ([0, 4.5, 9], r"offsets: expected integers .* got 4\.5 at index 1"),
        (None, "offsets: expected a flat list of integers"),
        ([[0, 5, 9], NESTED[1]], r"offsets\[0\]: expected to end at 3, the sequences of the next level, got 9"),
    ],
)
def test_bad_offsets(offsets, message):
    with pytest.raises(ValueError, match=message):
        rk.Ragged(DATA, offsets)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rk.Ragged(3.0, [0]), "data: expected an array .* got a scalar"),
        (lambda: rk.Ragged.from_lengths(DATA, [4, 4]), "lengths: expected a sum of 9, the rows of data, got 8"),
        (lambda: rk.Ragged.from_lengths(DATA, [-1, 9, 1]), "lengths: expected values from 0 to 9.* got -1 at index 0"),
        (lambda: rk.Ragged.from_sequences([]), "sequences: expected at least one"),
        (lambda: rk.Ragged.from_sequences([DATA, DATA.T]), r"sequences\[1\]: expected .*\(2,\), got .*\(9,\)"),
        (lambda: rk.Ragged.from_sequences([DATA, torch.ones(1, 2)]), r"sequences\[1\]: expected a numpy.* got a torch"),
        (lambda: rk.Ragged(DATA, [0, 9]).with_data(DATA[1:]), "data: expected 9 rows"),
    ],
)
def test_bad_data_or_lengths(make, message):
    with pytest.raises(ValueError, match=message):
        make()
