"""What torch.nn lacks: lengths, resets, cells, steps, Ragged input and the variants, on the engine and off it."""

from itertools import product

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import rnnkit as rk
import rnnkit.torch
from rnnkit.torch import equations, rule
from tests import reference
from tests.agreement import assert_result_matches
from tests.torch_modules.support import (
    CELLS,
    HIDDEN,
    INPUT,
    assert_accurate,
    assert_same,
    deep,
    make,
    make_variant,
    outputs,
    random_state,
    run,
)
from tests.variants import EQUATIONS, VARIANTS

LENGTHS = [3, 0, 6, 1]


def off_the_engine(monkeypatch, function, *arguments, **keywords):
    with monkeypatch.context() as patch:
        patch.setattr(rule, "engine_serves", lambda tensors: False)
        return function(*arguments, **keywords)


def random_resets(*shape, device="cpu"):
    return (torch.rand(shape) < 0.3).to(device)


CPU_CASES = product(["cpu"], VARIANTS, ["bidirectional", "reverse"])
GPU_CASES = product(["cuda"], [*EQUATIONS, "lstm-everything"], ["bidirectional"])  # its own tests have the others


@pytest.mark.parametrize(("device", "variant", "direction"), [*CPU_CASES, *GPU_CASES], indirect=["device"])
def test_every_variant_on_both_paths(device, variant, direction, monkeypatch):
    options = {"num_layers": 2, direction: True}
    module, net = make_variant(variant, device, **options)
    x, state = torch.randn(6, 4, INPUT, device=device), random_state(module, 4)
    keywords = {"lengths": torch.tensor(LENGTHS, device=device), "resets": random_resets(6, 4, device=device)}
    assert_result_matches(module(x, state, **keywords), net, x, state, **keywords)

    def slowly(dtype):
        exact, net = make_variant(variant, device, str(dtype).removeprefix("torch."), **options)
        exact.load_state_dict(module.state_dict())
        net.load_state_dict(module.state_dict())
        result = off_the_engine(monkeypatch, exact, x.to(dtype), None, **keywords, return_cells=module.mode == "LSTM")
        assert_result_matches(result, net, x, None, **keywords)
        return off_the_engine(monkeypatch, run, exact, x, state, **keywords, return_cells=module.mode == "LSTM")

    assert_accurate(run(module, x, state, **keywords, return_cells=module.mode == "LSTM"), slowly)


@pytest.mark.parametrize("name", reference.ACTIVATIONS)
def test_every_activation_on_the_slower_path(name):
    x = np.concatenate([np.linspace(-50, 50, 203), [np.nan]])
    activation, *_ = rk.activations.parse("activation", name, 1)
    got = equations.activate(activation, torch.from_numpy(x))
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(got, reference.activation(name)(x), rtol=1e-12, atol=1e-15)


def in_form(form, padded, lengths):
    if form == "ragged":
        return rk.unpad(padded, lengths)
    if form == "packed":
        return pack_padded_sequence(padded, lengths, enforce_sorted=False)
    return padded.transpose(0, 1)


def padded_again(value):
    if isinstance(value, PackedSequence):
        return pad_packed_sequence(value)[0]
    return rk.pad(value) if isinstance(value, rk.Ragged) else value.transpose(0, 1)


@pytest.mark.parametrize("engine", [True, False], ids=["engine", "slower"])
@pytest.mark.parametrize("dropout", [0, 1])
@pytest.mark.parametrize("form", ["batch_first", "ragged", "packed"])
def test_every_form_with_resets_and_cells(form, dropout, engine, device, monkeypatch):
    module, lengths = make("LSTM", device, num_layers=2, bidirectional=True), [3, int(form == "packed"), 6, 1]
    x, state, resets = torch.randn(6, 4, INPUT), random_state(module, 4), random_resets(6, 4, device=device)
    module.dropout = dropout
    want = run(module, x, state, lengths=lengths, resets=resets, return_cells=True)

    def call(x, state):
        given = {"lengths": lengths} if form == "batch_first" else {}
        y, final, cells = module(
            in_form(form, x, lengths), state, resets=in_form(form, resets, lengths), return_cells=True, **given
        )
        assert type(y) is type(cells) is type(in_form(form, x, lengths))
        return padded_again(y), final, padded_again(cells)

    module.batch_first = True
    assert_same(
        run(module, x, state, call) if engine else off_the_engine(monkeypatch, run, module, x, state, call), want, 2e-6
    )


@pytest.mark.parametrize("cell", ["LSTM", "GRU"])
@pytest.mark.parametrize("form", ["batch_first", "ragged", "packed"])
def test_repeated_lengths_with_other_data_orders_and_weights(form, cell, device):
    modules = [deep(device, cell, batch_first=True) for _ in range(2)]  # they share an engine
    for index, lengths in enumerate([[3, 2, 6, 1]] * 9 + [[1, 6, 3, 2]] * 3 + [[1, 6, 4, 1]]):
        module = modules[index % 2]
        x, state = torch.randn(6, 4, INPUT, device=device), random_state(module, 4) if index else None
        arguments = in_form(form, x, lengths), state, lengths if form == "batch_first" else None
        want = outputs(module(*arguments))
        with torch.no_grad():
            assert_same(outputs(module(*arguments)), want, 2e-6)


def test_repeated_lengths_still_give_frozen_weights_the_inputs_gradient(device):
    module, x = make("GRU", device).requires_grad_(False), torch.randn(6, 2, INPUT, device=device)
    assert not any(module(x, lengths=[6, 2])[0].requires_grad for _ in range(4))
    assert module(x.requires_grad_(), lengths=[6, 2])[0].requires_grad


@pytest.mark.parametrize("lengths", [4, [4], np.int32(4), torch.tensor(4), torch.tensor([4.0])], ids=repr)
def test_one_sequence_with_its_length_resets_and_cells(lengths, engine_only):
    module, net = make_variant("lstm", batch_first=True, bidirectional=True)
    x, state, resets = torch.randn(6, INPUT), random_state(module), [0, 0, 1, 0, 0, 0]
    assert_result_matches(module(x, state, lengths, resets, True), net, x, state, lengths, resets)


@pytest.mark.parametrize("batch", [(3,), ()], ids=["batched", "unbatched"])
@pytest.mark.parametrize("cell", CELLS)
def test_steps_have_the_results_and_gradients_of_one_call(cell, batch, device, engine_only):
    module = make(cell, device, num_layers=2)
    x, state, resets = torch.randn(5, *batch, INPUT), random_state(module, *batch), random_resets(5, *batch)
    want = run(module, x, state, resets=resets)
    module.batch_first = cell == "GRU"

    def steps(x, state):
        ys = []
        for x_t, reset in zip(x, resets, strict=True):
            y, state = module.step(x_t, state, reset if reset.any() else None)
            ys.append(y)
        return torch.stack(ys), state

    assert_same(run(module, x, state, steps), want, 2e-6)
    with torch.inference_mode():
        inferred = outputs(steps(x.to(device), state))
    assert_same(inferred, list(want.values())[: len(inferred)], 2e-6)


def test_peepholes_are_parameters_like_the_others():
    module = rnnkit.torch.LSTM(3, 400, bidirectional=True, peepholes=True, gate_activation=["sigmoid", "hard_sigmoid"])
    assert (
        repr(module) == "LSTM(3, 400, bidirectional=True, peepholes=True, gate_activation=('sigmoid', 'hard_sigmoid'))"
    )
    for _ in range(2):
        for weight in (module.weight_ch_l0, module.weight_ch_l0_reverse):
            assert weight.shape == (1200,) and 0.049 < weight.abs().max() <= 0.05
            weight.data.zero_()
        module.reset_parameters()


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"lengths": [3, -1, 2]}, ValueError, "lengths: expected values from 0 to 4, .* got -1 at index 1"),
        ({"lengths": torch.tensor([5, 1, 2])}, ValueError, "lengths: expected values from 0 to 4, .* got 5"),
        ({"lengths": [2**32 + 1, 1, 2]}, ValueError, "lengths: expected values from 0 to 4, .* got 4294967297"),
        ({"lengths": torch.tensor([1.5, 1, 2])}, ValueError, "lengths: expected integers .* got 1.5"),
        ({"lengths": [1, 2]}, ValueError, r"lengths: expected 3, one for each sequence, got shape \(2,\)"),
        ({"lengths": torch.ones(3, dtype=torch.bool)}, TypeError, "lengths: expected integers, got dtype torch.bool"),
        ({"resets": torch.ones(3, 4)}, ValueError, r"resets: expected shape \(4, 3\), .* got \(3, 4\)"),
        ({"return_cells": True}, ValueError, "return_cells: expected False"),
    ],
)
def test_bad_arguments_are_named(keywords, error, message, device, monkeypatch):
    module, x = make("GRU", device), torch.ones(4, 3, INPUT, device=device)
    with pytest.raises(error, match=message):
        module(x, **keywords)
    with pytest.raises(error, match=message):
        off_the_engine(monkeypatch, module, x, **keywords)
    assert module(x, lengths=[4, 0, 1])[0].isfinite().all()


def test_bad_forms_are_named():
    module, x, h = make(), rk.Ragged.from_lengths(torch.ones(5, INPUT), [2, 3]), torch.ones(1, 2, HIDDEN)
    misshapen = make()
    misshapen.bias_hh_l0 = torch.nn.Parameter(torch.ones(3))
    for call, error, message in [
        (lambda: module(x, lengths=[2, 3]), ValueError, "lengths: expected None, as a Ragged has its own"),
        (lambda: module(x, h), ValueError, r"hx: expected a pair \(h, c\), got Tensor"),
        (lambda: module(x, (h, None)), ValueError, r"hx\[1\]: expected a tensor, got NoneType"),
        (lambda: module(x, (h, h[:, :1])), ValueError, r"hx\[1\]: expected shape \(1, 2, 17\), got \(1, 1, 17\)"),
        (lambda: module(x.with_data(x.data.double())), ValueError, "input: expected dtype torch.float32"),
        (lambda: module(x.with_data(x.data.numpy())), TypeError, "input: expected a Ragged of a tensor"),
        (lambda: module(x, resets=rk.Ragged.from_lengths(np.ones(5), [3, 2])), ValueError, "resets: expected the form"),
        (lambda: module(PackedSequence(x.data, torch.tensor([3, 3]))), ValueError, "input: expected 3 sequences in 6"),
        (lambda: module(PackedSequence(x.data, torch.tensor([2, 3]))), ValueError, "batch_sizes: expected"),
        (lambda: misshapen(x), RuntimeError, r"bias_hh_l0: expected shape \(68,\), got \(3,\)"),
        (lambda: module.step(x), ValueError, r"input: expected one step \[batch, 5\] or \[5\], got Ragged"),
        (lambda: make(bidirectional=True).step(x.data), ValueError, "step: expected a forward module"),
        (lambda: make(clip=-1), ValueError, "clip: expected None or a positive bound"),
        (lambda: make("GRU", peepholes=True), TypeError, "peepholes"),
        (lambda: make("RNN", nonlinearity="relu", activation="elu"), TypeError, "activation: expected either"),
    ]:
        with pytest.raises(error, match=message):
            call()
