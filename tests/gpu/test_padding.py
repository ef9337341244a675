"""pad and unpad on the GPU, against a plain loop."""

import numpy as np
import pytest

import rnnkit as rk
from tests import reference
from tests.agreement import host
from tests.gpu.support import DEVICE_LIBRARIES, cuda_torch, moved, needs_gpu

pytestmark = [needs_gpu, pytest.mark.parametrize("batch_first", [False, True])]


def random_rows(lengths, step, dtype):
    values = np.random.default_rng(0).integers(0, 100, (sum(lengths), *step))
    return rk.Ragged.from_lengths(values.astype(dtype), lengths)


def looped(x, batch_first, value=0, length=None):
    padded = np.full((len(x), length or x.lengths.max(initial=0), *x.data.shape[1:]), value, x.data.dtype)
    for row, sequence in zip(padded, x, strict=True):
        row[: len(sequence)] = sequence
    return padded if batch_first else padded.swapaxes(0, 1)


def assert_round_trip(x, batch_first, value=0, length=None, library="rnnkit"):
    on_device, want = moved(x, library), looped(x, batch_first, value, length)
    padded = rk.pad(on_device, batch_first, value, length)
    back = rk.unpad(padded, x.lengths, batch_first)
    assert type(padded) is type(back.data) is type(on_device.data)
    assert str(padded.dtype) == str(back.data.dtype) == str(on_device.data.dtype)
    np.testing.assert_array_equal(host(padded), want)  # after unpad, which must leave its input alone
    np.testing.assert_array_equal(host(back), x.data)
    assert host(padded).shape == want.shape


@pytest.mark.parametrize(
    ("dtype", "step"),
    [
        *[(dtype, ()) for dtype in ("bool", "int16", "float32", "int64", "complex128")],
        *[("uint8", (3,)), ("float16", (5,)), ("float32", (13,)), ("float64", (2, 3)), ("complex64", (3,))],
        *[("uint8", (131,)), ("float16", (67,)), ("float32", (39,)), ("float64", (17,)), ("float32", (4, 65))],
    ],
    ids=str,
)
def test_every_width_of_row(batch_first, dtype, step):
    x = random_rows(np.random.default_rng(1).integers(0, 140, 131), step, dtype)
    assert_round_trip(x, batch_first, value=1)
    assert_round_trip(x, batch_first, value=x.data[7], length=150)


@pytest.mark.parametrize(("dtype", "step"), [("uint8", ()), ("float16", (3,))], ids=str)
def test_long_sequences_of_narrow_rows(batch_first, dtype, step):
    x = random_rows([30_001, 0, 9_000, 21_000], step, dtype)
    assert_round_trip(x, batch_first, value=1)
    assert_round_trip(x, batch_first, value=x.data[7])


@pytest.mark.parametrize("library", DEVICE_LIBRARIES)
@pytest.mark.parametrize("lengths", [[3, 0, 2], [4], [0, 0], []], ids=str)
@pytest.mark.parametrize("step", [(4,), (0,)], ids=str)
def test_small_and_empty_batches(batch_first, library, lengths, step):
    x = random_rows(lengths, step, "float32")
    assert_round_trip(x, batch_first, library=library)
    assert_round_trip(x, batch_first, value=-np.inf, length=6, library=library)


@pytest.mark.parametrize("step", [(), (40,)], ids=str)
def test_70000_sequences(batch_first, step):
    assert_round_trip(random_rows(np.arange(70_000) % 4, step, "float32"), batch_first, value=-1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("step", [(2,), (72,)], ids=str)
def test_norm_by_times_divides_in_both_directions_but_not_the_pad_value(batch_first, dtype, step):
    x = random_rows([3, 0, 7, 1], step, "float64")
    divided = x.with_data(reference.rounded(x.data / np.repeat(x.lengths, x.lengths)[:, None], dtype))
    padded = rk.pad(x.with_data(rk.cuda.asarray(x.data, dtype)), batch_first, 5, norm_by_times=True)
    np.testing.assert_array_equal(host(padded), looped(divided, batch_first, 5))
    back = rk.unpad(rk.cuda.asarray(looped(x, batch_first, np.nan), dtype), x.lengths, batch_first, norm_by_times=True)
    np.testing.assert_array_equal(host(back), divided.data)


def test_an_outer_level_of_nested_offsets(batch_first):
    data = np.arange(9, dtype=np.float32)
    padded = rk.pad(rk.Ragged(rk.cuda.asarray(data), [[0, 2, 3], [0, 2, 5, 9]]), batch_first, level=0)
    np.testing.assert_array_equal(host(padded), looped(rk.Ragged(data, [0, 5, 9]), batch_first))


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_strided_and_unaligned_input(batch_first, library):
    x = random_rows([3, 5, 2], (8,), "float32")
    data = moved(x.data, library)
    for view in (data[:, ::2], data.reshape(-1)[1:41].reshape(10, 4)):
        want = looped(x.with_data(host(view).astype("float32")), batch_first)
        padded = rk.pad(x.with_data(view), batch_first)
        np.testing.assert_array_equal(host(padded), want)
        np.testing.assert_array_equal(host(rk.unpad(padded.swapaxes(0, 1), x.lengths, not batch_first)), host(view))


@pytest.mark.parametrize("offset", [1, 6, 15])
def test_bytes_that_start_at_any_address(batch_first, offset):
    def shifted(array):
        return moved(np.pad(array.ravel(), (offset, 0)), "torch")[offset:].view(array.shape)

    x = random_rows(np.random.default_rng(1).integers(0, 2000, 70), (3,), "uint8")
    want = looped(x, batch_first)
    np.testing.assert_array_equal(host(rk.pad(x.with_data(shifted(x.data)), batch_first)), want)
    np.testing.assert_array_equal(host(rk.unpad(shifted(want), x.lengths, batch_first)), x.data)


def test_beyond_2_to_the_32_words(batch_first):
    torch, lengths = cuda_torch(), [2**29, 5, 2**29 - 3]
    if torch.cuda.mem_get_info()[0] < 40 << 30:
        pytest.skip("needs 40 GiB of free GPU memory")
    x = rk.Ragged.from_lengths(torch.randint(1, 256, (sum(lengths), 3), dtype=torch.uint8, device="cuda"), lengths)
    padded = rk.pad(x, batch_first)
    rows = padded if batch_first else padded.swapaxes(0, 1)
    right = [torch.equal(rows[s, :n], x[s]) and not rows[s, n:].any() for s, n in enumerate(lengths)]
    right.append(torch.equal(rk.unpad(padded, lengths, batch_first).data, x.data))
    del x, padded, rows
    torch.cuda.empty_cache()
    assert all(right)
