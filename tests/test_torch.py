"""Agreement with torch.nn, whose equations, names, shapes and initialisation are the defaults."""

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

import rnnkit as rk
from benchmarks.twins import torch_module
from tests.agreement import FLOORS, assert_result_matches, assert_same_results, parts
from tests.derivatives import assert_same_gradients, cotangents, flat, pull
from tests.variants import STANDARD_VARIANTS, make, normal, random_ragged, random_state

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections is not supported with oneDNN")


def tensors(state):
    converted = tuple(map(torch.from_numpy, parts(state)))
    return converted if len(converted) == 2 else converted[0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("variant", STANDARD_VARIANTS)
def test_packed_sequences(variant, bidirectional, dtype, backend):
    net = make(variant, 9, 35, num_layers=2, bidirectional=bidirectional, dtype=dtype, backend=backend)
    x, state = random_ragged(net, [3, 7, 1, 5], dtype=dtype), random_state(net, 4, dtype=dtype)
    y, final = torch_module(net)(pack_sequence(list(map(torch.from_numpy, x)), enforce_sorted=False), tensors(state))
    theirs = torch.cat(unpack_sequence(y)), final
    assert_same_results(net(x, state), theirs, FLOORS[dtype])
    assert_result_matches(theirs, net, x, state)  # which vouches for the reference


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("shape", [(6, 3, 5), (6, 5)], ids=str)
@pytest.mark.parametrize("variant", STANDARD_VARIANTS)
def test_dense_and_unbatched_input(variant, shape, batch_first):
    net, x = make(variant, num_layers=2, bidirectional=True, batch_first=batch_first), torch.from_numpy(normal(*shape))
    assert_same_results(net(x), torch_module(net)(x), FLOORS["float32"])


@pytest.mark.parametrize("variant", STANDARD_VARIANTS)
def test_parameters_have_the_same_names_order_and_shapes(variant):
    net = make(variant, num_layers=2, bidirectional=True)
    ours, theirs = net.state_dict(), torch_module(net).state_dict()
    assert [(key, value.shape) for key, value in ours.items()] == [(key, value.shape) for key, value in theirs.items()]


def test_a_modules_live_parameters_load_directly():
    module, net, x = torch.nn.GRU(5, 8, 2), rk.GRU(5, 8, 2, dtype=torch.float32), torch.from_numpy(normal(4, 2, 5))
    net.load_state_dict(dict(module.named_parameters()))
    assert_same_results(net(x), module(x), FLOORS["float32"])


def test_initialisation_is_uniform_within_one_over_root_hidden():
    for value in rk.LSTM(50, 400, proj_size=30, peepholes=True, seed=0).state_dict().values():
        assert np.abs(value).max() <= np.float32(0.05)
        np.testing.assert_allclose(np.quantile(value, [0, 0.25, 0.5, 0.75, 1]), np.linspace(-0.05, 0.05, 5), atol=0.005)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("variant", STANDARD_VARIANTS)
def test_gradients_are_those_of_autograd(variant, dtype, backend):
    net = make(variant, 9, 35, num_layers=3, bidirectional=True, dtype=dtype, backend=backend)
    x, state = random_ragged(net, [3, 7, 1, 5], dtype=dtype), random_state(net, 4, dtype=dtype)
    result, backward = net.vjp(x.with_data(torch.from_numpy(x.data)), tensors(state))
    given = {name: torch.from_numpy(array) for name, array in cotangents(result).items()}
    ours = pull(backward, given)
    assert all(isinstance(array, torch.Tensor) for array in (ours.x.data, *parts(ours.state), *ours.params.values()))

    module = torch_module(net).double()
    data, *initial = (torch.from_numpy(array).double().requires_grad_() for array in (x.data, *parts(state)))
    packed = pack_sequence(data.split(x.lengths.tolist()), enforce_sorted=False)
    y, final = module(packed, tuple(initial) if len(initial) == 2 else initial[0])
    leaves = {"x": data} | dict(zip("hc", initial, strict=False)) | dict(module.named_parameters())
    outputs = (torch.cat(unpack_sequence(y)), *parts(final))
    theirs = torch.autograd.grad(outputs, list(leaves.values()), [array.double() for array in given.values()])
    assert_same_gradients(flat(ours), dict(zip(leaves, theirs, strict=True)), FLOORS[dtype])


def test_a_gradient_that_itself_needs_one_is_refused():
    _, backward = make("gru").vjp(torch.ones(4, 5))
    with pytest.raises(ValueError, match="dy: expected a tensor that needs no gradient"):
        backward(torch.ones(4, 17, requires_grad=True))
