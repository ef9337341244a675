"""Input in any usual form gives the result of a dense copy, and is left unchanged."""

import numpy as np
import pytest
import torch

import rnnkit as rk
from tests.agreement import assert_matches_reference, assert_same_results
from tests.variants import make, normal, random_resets, random_state


def unaligned(array):
    buffer = np.zeros(array.nbytes + 1, np.uint8)
    view = buffer[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


FORMS = {
    "transposed": np.asfortranarray,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "sliced": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "wider rows": lambda array: np.concatenate([array, array], axis=-1)[..., : array.shape[-1]],
    "broadcast": lambda array: np.broadcast_to(array[:1], array.shape),
    "read-only": read_only,
    "unaligned": unaligned,
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "float64": lambda array: array.astype(np.float64),
    "float16": lambda array: array.astype(np.float16),
    "integers": lambda array: array.astype(np.int16),
    "lists": lambda array: array.tolist(),
    "buffer": memoryview,
    "tensor": torch.from_numpy,
    "transposed tensor": lambda array: torch.from_numpy(np.asfortranarray(array)),
}


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


def dense(value, dtype):
    return np.asarray(value).astype(dtype, order="C")


def test_call(form, backend):
    net = make("lstm", num_layers=2, bidirectional=True, backend=backend)
    given = [
        form(array) for array in (normal(6, 3, 5), *random_state(net, 3), np.array([4, 6, 1]), random_resets(6, 3))
    ]
    copies = [dense(*pair) for pair in zip(given, [np.float32] * 3 + [np.int64, bool], strict=True)]
    result, want = (net(x, (h, c), lengths, resets) for x, h, c, lengths, resets in (given, copies))
    assert_same_results(result, want)
    for value, copy in zip(given, copies, strict=True):
        np.testing.assert_array_equal(value, copy)


def test_step(form):
    net = make("lstm", num_layers=2)
    x, h, c = (form(array) for array in (normal(3, 5), *random_state(net, 3)))
    dense_x, dense_h, dense_c = (dense(value, np.float32) for value in (x, h, c))
    want = net.step(dense_x, (dense_h, dense_c))
    for arguments in ((x, (dense_h, dense_c)), (dense_x, (h, dense_c)), (dense_x, [dense_h, c])):
        assert_same_results(net.step(*arguments), want)


def test_ragged_data_and_padding(form):
    net, data = make("gru"), form(normal(9, 5))
    x, want = rk.Ragged(data, [0, 4, 9]), rk.Ragged(dense(data, np.float32), [0, 4, 9])
    assert_same_results(net(x), net(want))
    np.testing.assert_array_equal(rk.pad(x), rk.pad(want))
    padded = form(normal(5, 2, 3))
    np.testing.assert_array_equal(rk.unpad(padded, [4, 5]).data, rk.unpad(dense(padded, np.float32), [4, 5]).data)


def test_weights(form):
    net = make("gru")
    weights = {key: form(4 * value) for key, value in net.state_dict().items()}
    net.load_state_dict(weights)
    np.testing.assert_equal(net.state_dict(), {key: dense(value, np.float32) for key, value in weights.items()})
    assert_matches_reference(net, normal(1, 2, 5))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_tensors_in_give_tensors_out(dtype):
    net, x = make("lstm"), torch.from_numpy(normal(6, 3, 5)).to(dtype)
    y, state, cells = assert_matches_reference(net, x, lengths=torch.tensor([2, 6, 3]), return_cells=True)
    y_t, after = net.step(x[0], state)
    ragged, _ = net(rk.unpad(x, [2, 6, 3]))
    assert all(isinstance(array, torch.Tensor) for array in (y, *state, cells, y_t, *after, ragged.data))


def test_a_tensor_that_requires_grad_is_never_silently_detached():
    net, x = make("gru"), torch.ones(4, 2, 5, requires_grad=True)
    for call in (lambda: net(x), lambda: net.step(x[0])):
        with pytest.raises(ValueError, match=r"requires_grad=True.*rnnkit\.torch"):
            call()
        with torch.no_grad():
            call()
    with pytest.raises(ValueError, match="state: expected a tensor that needs no gradient"):
        net(x.detach(), torch.ones(1, 2, 17, requires_grad=True))
