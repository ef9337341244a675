"""A network without weights runs on those that each call brings, as PyTorch's modules need."""

import os
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_sequence

import rnnkit as rk
from rnnkit.batch import Batch
from rnnkit.call import Call, sequence_call
from rnnkit.cpu import isa, threads
from rnnkit.cpu.division import Product
from rnnkit.cpu.planner import Planner
from rnnkit.engine import Dropout, engine_for
from tests.agreement import FLOORS, assert_close, assert_result_matches, assert_same_results, parts, public
from tests.derivatives import assert_same_gradients
from tests.test_cpu_division import divisions, seeded
from tests.variants import EQUATIONS, make, normal, random_ragged, random_state


def live(net):
    engine = engine_for(type(net)._network_without_weights(**net.options))
    return engine, [torch.from_numpy(array) for array in net.state_dict().values()]


@seeded
@given(st.sampled_from(EQUATIONS), st.sampled_from(isa.supported()), st.sampled_from(list(FLOORS)[:2]), st.data())
def test_any_division_packs_or_reads_in_place_rightly(variant, instruction_set, dtype, data):
    backend = data.draw(st.sampled_from(["fused", "fused", "blas"]))
    division = data.draw(divisions([Product.BLAS] if backend == "blas" else [Product.VECTOR, Product.IN_PLACE]))
    hidden = data.draw(st.sampled_from([5, 40, 150]))
    options = {"proj_size": hidden - 2} if variant == "lstm-projected" else {}
    options |= data.draw(st.sampled_from([{}, {"num_layers": 3}, {"num_layers": 2, "bidirectional": True}]))
    net = make(variant, data.draw(st.sampled_from([3, 300])), hidden, dtype=dtype, backend=backend, **options)
    size = data.draw(st.sampled_from([1, 3, 7, 40]))
    x, state = normal(3, size, net.options["input_size"], dtype=dtype), random_state(net, size, dtype=dtype)
    engine, weights = live(net)
    call = sequence_call(net._config, x, state, None, None, False)._replace(weights=weights)
    with (
        mock.patch.object(Planner, "choose", return_value=division),
        mock.patch.dict(os.environ, RNNKIT_ISA=instruction_set),
        mock.patch.object(threads, "limit", data.draw(st.sampled_from([1, 3, 16]))),
    ):
        assert_result_matches(public(engine.forward(call)), net, x, state)


@pytest.mark.parametrize("steps", [1, 100])
def test_a_change_of_the_weights_shows_in_the_next_call(steps):
    net, x = make("lstm"), torch.from_numpy(normal(steps, 2, 5))
    engine, weights = live(net)
    engine.quick_call(x, None, weights)
    for weight in weights:
        weight.mul_(0.5)
    net.load_state_dict(dict(zip(net.state_dict(), weights, strict=True)))
    assert_result_matches(engine.quick_call(x, None, weights), net, x.numpy())


def test_the_quick_call_leaves_what_needs_more():
    engine, weights = live(make("rnn"))
    x = torch.ones(3, 5)
    for weight in (weights[0].double(), weights[0].T.contiguous().T, weights[0][1:], torch.nn.Parameter(weights[0])):
        assert engine.quick_call(x, None, [weight, *weights[1:]]) is None
    assert engine.quick_call(x.numpy(), None, weights) is None
    assert engine.quick_call(x.requires_grad_(), None, weights) is None
    with torch.no_grad():
        assert engine.quick_call(x, None, weights)[0].shape == (3, 17)


def test_weights_that_moved_after_the_forward_pass_are_found_again():
    """As under FSDP, which frees a parameter's storage and fills it again for the backward pass."""
    net, x = make("gru"), normal(4, 3, 5)
    engine, weights = live(net)
    weights = [weight.clone() for weight in weights]
    call = sequence_call(net._config, x, None, None, None, False)._replace(weights=weights)
    result, recording = engine.record(call, Dropout(0, 0))
    values = weights[1].clone()
    weights[1].untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="weight_hh_l0: expected a tensor that holds its values"):
        recording(result.y, (None,), None, True, True)
    weights[1].untyped_storage().resize_(values.nbytes)
    weights[1].copy_(values)
    got = dict(zip(net.state_dict(), recording(result.y, (None,), None, True, True).weights, strict=True))
    assert_same_gradients(got, net.vjp(x)[1](result.y).params, FLOORS["float32"])


@pytest.mark.parametrize("variant", EQUATIONS)
def test_packed_rows_are_read_in_place(variant):
    net = make(variant, num_layers=2, bidirectional=True)
    x = random_ragged(net, [7, 4, 4, 1])

    def packed(ragged):
        return pack_sequence([torch.from_numpy(ragged[i]) for i in range(len(ragged))])

    (y, state), backward = net.vjp(x)
    data, batch_sizes = packed(x)[:2]
    call = Call(data, Batch.packed(batch_sizes), None, (4, 4), None, False)
    result, recording = net._engine.record(call, Dropout(0, 0))
    assert_same_results(public(result), (packed(y).data, state), FLOORS["float32"])
    dx = recording(result.y, (None,) * len(parts(state)), None, True, False).x
    assert_close(dx, packed(backward(y).x).data, FLOORS["float32"])


@pytest.mark.parametrize("batch_sizes", [[2, 3], [1, -1], [2**62, 2**62]])
def test_bad_batch_sizes_are_refused(batch_sizes):
    with pytest.raises(ValueError, match="batch_sizes: expected counts of sequences that never grow"):
        Batch.packed(np.array(batch_sizes))


def test_a_tensor_can_still_be_resized_after_a_call():
    x = torch.ones(3, 5)
    rk.RNN(5, 4)(x)
    assert x.resize_(30, 5).shape == (30, 5)
