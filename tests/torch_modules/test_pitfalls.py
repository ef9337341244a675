"""Faults that users have met in PyTorch's recurrent modules and in replacements for them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import rnnkit as rk
from tests.agreement import FLOORS, parts
from tests.torch_modules.support import (
    CELLS,
    HIDDEN,
    INPUT,
    assert_accurate,
    assert_like_torch,
    assert_same,
    deep,
    loss_of,
    make,
    outputs,
    random_state,
    run,
    twin,
)

pytestmark = pytest.mark.usefixtures("engine_only")


@pytest.mark.parametrize(("steps", "lengths"), [(3, [3, 0, 2]), (3, [0, 0, 0]), (0, [0, 0]), (0, None), (3, [])])
def test_empty_sequences_pass_their_state_and_its_gradient_through(steps, lengths, device):
    module, batch = deep(device), 2 if lengths is None else len(lengths)
    x, state = torch.randn(steps, batch, INPUT, device=device), random_state(module, batch, requires_grad=True)
    y, final = module(x, state, lengths)
    empty = [index for index in range(batch) if lengths is None or lengths[index] == 0]
    assert y.shape == (steps, batch, 2 * HIDDEN) and not y[:, empty].any()
    given = random_state(module, batch)
    *passed, weight = torch.autograd.grad(final, [*state, module.weight_hh_l0], given)
    assert_same([each[:, empty] for each in (*final, *passed)], [each[:, empty] for each in (*state, *given)])
    assert weight.any() == (len(empty) < batch)


@pytest.mark.parametrize("cell", CELLS)
def test_lengths_give_what_packing_gives_whatever_the_padding_holds(cell, device):
    module, lengths = deep(device, cell, num_layers=3), torch.tensor([2, 5, 1, 4])  # whose sort is not its own inverse
    x, state = torch.randn(9, 4, INPUT), random_state(module, 4)
    padding = (torch.arange(9)[:, None] >= lengths)[..., None]

    def packed(dtype):
        def call(x, state):
            y, final = theirs(nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False), state)
            return nn.utils.rnn.pad_packed_sequence(y, total_length=9)[0], final

        theirs = twin(module, dtype)
        return run(theirs, x, state, call)

    def poisoned(x, state):
        y, final = module(x, state, lengths)
        y.register_hook(lambda dy: dy.masked_fill(padding.to(device), torch.nan))
        return y, final

    assert_accurate(run(module, x.masked_fill(padding, torch.nan), state, poisoned), packed)


def test_a_nan_shows_in_its_own_sequence_only(device):
    x = torch.randn(4, 3, INPUT, device=device)
    x[2, 1, 0] = torch.nan
    found = run(deep(device), x)
    for name in ("result 0", "gradient of x"):
        assert found[name].isnan().any(0).any(1).tolist() == [False, True, False]


def test_strided_arguments_and_weights(device):
    module, x = deep(device), torch.randn(INPUT, 3, 8, device=device).permute(2, 1, 0)[::2].requires_grad_()
    state = tuple(part.expand(-1, 3, -1) for part in random_state(module, 1))
    want = outputs(module(x.contiguous(), tuple(part.contiguous() for part in state)))
    want += torch.autograd.grad(want[0], [x, module.weight_hh_l0], torch.ones_like(want[0]))
    module.weight_hh_l0.data = module.weight_hh_l0.data.T.contiguous().T
    module.weight_ih_l0.data = torch.cat([x.new_zeros(1), module.weight_ih_l0.data.ravel()])[1:].view(-1, INPUT)
    got = outputs(module(x, state))
    assert_same([*got, *torch.autograd.grad(got[0].sum(), [x, module.weight_hh_l0])], want)
    with torch.no_grad():
        assert_same(outputs(module(x, state)), want[:3], 2e-6)
        assert_same(outputs(module(torch._neg_view(-x.contiguous()), state)), want[:3], 2e-6)


@pytest.mark.parametrize("size", [20, 89, 1e4, 1e30])
def test_saturated_gates_have_finite_gradients(size, device):
    module = make("LSTM", device)
    module.bias_ih_l0.data.copy_(size * torch.randn(4 * HIDDEN).sign())
    found = run(module, x := torch.randn(3, 2, INPUT))
    assert all(each.isfinite().all() for each in found.values())
    assert_same([found["result 0"]], [twin(module)(x.double())[0]], 2e-6)


def test_large_weights_keep_float32_accuracy_whatever_pytorch_allows(device):
    module = make("GRU", device)
    module.weight_ih_l0.data.mul_(250)
    assert torch.backends.cudnn.allow_tf32
    assert_like_torch(module, torch.randn(12, 33, INPUT) / 100)


def test_backward_twice_and_out_of_order(device):
    module, (a, b) = deep(device), torch.randn(2, 4, 3, INPUT, device=device)
    weights = list(module.parameters())
    want = [torch.autograd.grad(loss_of(outputs(module(x))), weights) for x in (a, b)]
    losses = [loss_of(outputs(module(x))) for x in (a, b)]
    for index in (0, 1, 0):
        assert_same(torch.autograd.grad(losses[index], weights, retain_graph=True), want[index])
    other = deep(device).state_dict()
    module.load_state_dict(other, assign=True)  # other tensors: the old ones are as they were
    assert_same(torch.autograd.grad(losses[1], weights), want[1])
    loss = loss_of(outputs(module(a)))
    module.load_state_dict(deep(device).state_dict())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_results_lengths_and_resets_may_change_before_backward(device):
    module, x = deep(device), torch.randn(4, 3, INPUT)
    lengths, resets = torch.tensor([4, 1, 3]), torch.rand(4, 3, device=device) < 0.3

    def call(x, state, change):
        own = lengths.clone(), resets.clone()
        y, (h, c) = module(x, state, *own)
        for each in own * change:
            each.zero_()
        return (y.mul_(2), (h.mul_(2), c)) if change else (y * 2, (h * 2, c))

    assert_same(run(module, x, None, call, change=True), run(module, x, None, call, change=False))


@pytest.mark.parametrize("result", ["y", "h", "c"])
@pytest.mark.parametrize("wanted", ["x", "h", "c", "bias_hh_l1_reverse"])
def test_one_gradient_of_one_result_in_eval_mode(wanted, result, device):
    def gradient(module):
        torch.manual_seed(1)
        x, (h, c) = torch.randn(4, 3, INPUT).to(module.weight_ih_l0), random_state(module, 3)
        only = ({"x": x, "h": h, "c": c} | dict(module.named_parameters()))[wanted].requires_grad_()
        loss_of([outputs(module(x, (h, c)))["yhc".index(result)]]).backward()
        assert sum(each.grad is not None for each in (x, h, c, *module.parameters())) == 1
        return {wanted: only.grad}

    module = deep(device, dropout=0.5).eval().requires_grad_(False)
    twins = {dtype: twin(module, dtype) for dtype in (torch.float32, torch.float64)}
    assert_accurate(gradient(module), lambda dtype: gradient(twins[dtype]))


def test_a_deep_ragged_stack_matches_finite_differences(device):
    module = deep(device, num_layers=4, dtype=torch.float64)
    names, x = list(module.state_dict()), torch.randn(7, INPUT, dtype=torch.float64, device=device)

    def call(x, *weights):
        given = rk.Ragged.from_lengths(x, [2, 0, 4, 1])
        return tuple(outputs(torch.func.functional_call(module, dict(zip(names, weights, strict=True)), given)))

    assert torch.autograd.gradcheck(call, [x.requires_grad_(), *module.parameters()], fast_mode=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("cell", ["LSTM", "GRU"])
def test_autocast_with_the_state_fed_back(cell, dtype, device):
    module, x = make(cell, device), torch.randn(6, 3, INPUT)

    def halves(x, state):
        with torch.autocast(device, getattr(torch, dtype)):
            first, state = module(x[:3], state)
            second, state = module(x[3:], state)
        assert {each.dtype for each in (first, second, *parts(state))} == {getattr(torch, dtype)}
        return torch.cat([first, second]), state

    got = run(module, x, random_state(module, 3), halves)
    assert {got[name].dtype for name in got if "gradient" in name} == {torch.float32}
    torch.manual_seed(0)
    module, x = make(cell, device), torch.randn(6, 3, INPUT)
    assert_same(got, run(twin(module), x, random_state(module, 3)), FLOORS[dtype])


def test_lengths_that_differ_little_share_nothing(device):
    module, x = make("GRU", device), torch.randn(75, 2, INPUT, device=device)
    whole = module(x)[0]
    for lengths in [[74, 74], [75, 74], [1, 75], [75, 74], [74, 74], [1, 75], [74, 74]]:
        assert_same([module(x, lengths=lengths)[1][0]], [whole[torch.tensor(lengths) - 1, [0, 1]]], 2e-6)


def test_threads_share_a_module(device):
    module, inputs = deep(device), [torch.randn(3 + index, 1 + index % 5, INPUT) for index in range(24)]
    with ThreadPoolExecutor(8) as pool:
        for got, x in zip(pool.map(lambda x: run(module, x), inputs), inputs, strict=True):
            assert_same(got, run(module, x), 2e-6)


def test_70000_steps(device):
    """Only the last steps matter to the last state, and only they get a gradient from it."""
    module, x = make("GRU", device), torch.randn(70000, 1, INPUT, device=device)

    def last(x, state):
        y, h = module(x, state)
        return y[-1:], h

    whole, end = run(module, x, None, last), run(module, x[-200:], None, last)
    assert_same(whole | {"gradient of x": whole["gradient of x"][-200:]}, end, 2e-6)
