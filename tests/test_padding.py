import numpy as np
import pytest
import torch

import rnnkit as rk

X = rk.Ragged.from_sequences([[1.0, 2.0], [], [3.0, 6.0, 9.0]])
PAIRS = rk.Ragged.from_sequences([[[1, 2]], [[3, 4], [5, 6]]])


def test_both_layouts():
    assert rk.pad(X).tolist() == [[1, 0, 3], [2, 0, 6], [0, 0, 9]]
    assert rk.pad(X, batch_first=True, value=-1, length=4).tolist() == [[1, 2, -1, -1], [-1] * 4, [3, 6, 9, -1]]


def test_the_value_may_be_one_step():
    assert rk.pad(PAIRS, batch_first=True, value=[7, 8]).tolist() == [[[1, 2], [7, 8]], [[3, 4], [5, 6]]]


def test_large_integers_are_exact():
    x = rk.Ragged.from_sequences([[2**62 + 1], []])
    assert rk.pad(x, value=-(2**62) - 1).tolist() == [[2**62 + 1, -(2**62) - 1]]


def test_norm_by_times_divides_in_both_directions_and_spares_the_value():
    padded = rk.pad(X, batch_first=True, value=8, norm_by_times=True)
    assert padded.tolist() == [[0.5, 1, 8], [8, 8, 8], [1, 2, 3]]
    assert rk.unpad(padded, X.lengths, True, norm_by_times=True).data.tolist() == [0.25, 0.5, 1 / 3, 2 / 3, 1]


def test_levels():
    x = rk.Ragged(np.arange(1, 6), [[0, 2, 3], [0, 1, 3, 5]])
    for level in (0, -2):
        assert rk.pad(x, batch_first=True, level=level).tolist() == [[1, 2, 3], [4, 5, 0]]
    assert rk.pad(x, batch_first=True).tolist() == [[1, 0], [2, 3], [4, 5]]


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_batch_of_one_keeps_its_axis_and_is_a_copy(batch_first):
    x = rk.Ragged(np.ones((4, 3)), [0, 4])
    padded = rk.pad(x, batch_first)
    back = rk.unpad(padded, [4], batch_first)
    assert (padded.shape, back.data.shape) == ((1, 4, 3) if batch_first else (4, 1, 3), (4, 3))
    assert not np.shares_memory(padded, x.data)
    assert not np.shares_memory(padded, back.data)


def test_unpad_takes_the_padded_length_from_the_array_and_leaves_it_alone():
    padded = np.arange(12).reshape(2, 6)
    assert rk.unpad(padded, [1, 2], batch_first=True).data.tolist() == [0, 6, 7]
    assert padded.ravel().tolist() == list(range(12))


@pytest.mark.parametrize(("lengths", "width"), [([0, 0], 3), ([], 3), ([2, 1], 0)])
def test_no_rows_or_no_width(lengths, width):
    x = rk.Ragged.from_lengths(np.zeros((sum(lengths), width)), lengths)
    padded = rk.pad(x, norm_by_times=True)
    assert padded.shape == (max(lengths, default=0), len(lengths), width)
    assert rk.unpad(padded, lengths, norm_by_times=True).data.shape == x.data.shape


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32, torch.bool])
def test_tensors_agree_with_pad_sequence(dtype):
    sequences = [torch.arange(3 * length).reshape(length, 3).to(dtype) for length in (2, 4, 1)]
    x, lengths = rk.Ragged.from_sequences(sequences), torch.tensor([2, 4, 1])
    padded = rk.pad(x, value=1, length=lengths.max())
    torch.testing.assert_close(padded, torch.nn.utils.rnn.pad_sequence(sequences, padding_value=1), rtol=0, atol=0)
    torch.testing.assert_close(rk.unpad(padded, lengths).data, x.data, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rk.pad([[1], [2, 3]]), TypeError, "x: expected a Ragged, got list"),
        (lambda: rk.pad(X, length=2), ValueError, "length: expected at least 3, the longest sequence's, got 2"),
        (lambda: rk.pad(X, level=1), ValueError, "level: expected at most 0, got 1"),
        (lambda: rk.pad(PAIRS, value=[1, 2, 3]), ValueError, r"value: expected .* shape \(2,\), got shape \(3,\)"),
        (lambda: rk.pad(PAIRS, value=0.5), ValueError, r"value: expected numbers that int64 can hold, got 0\.5"),
        (lambda: rk.pad(PAIRS, value=np.nan), ValueError, "value: expected numbers that int64 can hold, got nan"),
        (lambda: rk.pad(rk.Ragged(np.uint8([1]), [0, 1]), value=-1), ValueError, "value: .* uint8 can hold, got -1"),
        (lambda: rk.pad(rk.Ragged(np.float16([1]), [0, 1]), value=-1e9), ValueError, "value: .* float16 can hold"),
        (lambda: rk.pad(X, value=None), TypeError, "value: expected numbers .* got None"),
        (lambda: rk.pad(PAIRS, norm_by_times=True), TypeError, "x: expected floating-point data .* got dtype int64"),
        (lambda: rk.pad(rk.Ragged([None], [0, 1])), TypeError, "x: expected numbers, got dtype object"),
        (lambda: rk.unpad(np.ones(3), [3]), ValueError, r"padded: expected shape \[length, batch, ...\], got \(3,\)"),
        (lambda: rk.unpad(np.ones((3, 2)), [1, 1, 1]), ValueError, "lengths: expected 2, one for each sequence, got 3"),
        (lambda: rk.unpad(np.ones((3, 2)), [1, 4]), ValueError, "lengths: expected values from 0 to 3.* got 4"),
        (lambda: rk.unpad(np.ones((3, 2)), None), TypeError, "lengths: expected one integer for each sequence"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
