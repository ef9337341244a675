"""Faults that users have met in what a module keeps: stale weights, saved files, dropout masks and saved tensors."""

import copy
import gc
import io
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.utils.checkpoint import checkpoint

from rnnkit.torch import native
from tests.torch_modules.support import (
    INPUT,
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


def _optimize(module):
    loss_of(outputs(module(torch.ones_like(module.weight_ih_l0[:3])))).backward()
    torch.optim.SGD(module.parameters(), 0.1).step()


CHANGES = {
    "optimizer": _optimize,
    "data.mul_": lambda module: module.weight_hh_l0.data.mul_(2),
    "new data": lambda module: setattr(module.weight_hh_l0, "data", -module.weight_hh_l0.data),
    "new parameter": lambda module: setattr(module, "bias_ih_l0", nn.Parameter(module.bias_ih_l0 + 1)),
    "vector": lambda module: nn.utils.vector_to_parameters(
        nn.utils.parameters_to_vector(module.parameters()).detach().flip(0), module.parameters()
    ),
    "numpy": lambda module: module.bias_hh_l0.detach().cpu().numpy().fill(0.5),
}


@pytest.mark.parametrize("steps", [1, 40])
@pytest.mark.parametrize("change", CHANGES)
def test_weights_are_never_stale(change, steps, device):
    module, x = make("LSTM", device), torch.randn(steps, 2, INPUT, device=device)
    with torch.no_grad():
        for _ in range(3):
            module(x)
    run(module, x)
    CHANGES[change](module)
    with torch.no_grad():
        assert_same(outputs(module(x)), outputs(twin(module)(x.cpu().double())), 2e-6)
    assert_like_torch(module, x)


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


REWRITES = {
    "parametrize": lambda module: parametrize.register_parametrization(module, "weight_hh_l0", Doubled()),
    "weight_norm": lambda module: parametrizations.weight_norm(module, "weight_hh_l0"),
    "weight_norm's hook": lambda module: nn.utils.weight_norm(module, "weight_hh_l0"),
    "prune": lambda module: prune.l1_unstructured(module, "weight_hh_l0", 0.5),
}


@pytest.mark.filterwarnings("ignore:`torch.nn.utils.weight_norm` is deprecated")
@pytest.mark.parametrize("rewrite", REWRITES)
def test_computed_weights_are_never_stale(rewrite, device):
    ours, x = make("LSTM", device), torch.randn(1, 2, INPUT)
    theirs, state = twin(ours), random_state(ours, 2)
    for module in (ours, theirs):
        REWRITES[rewrite](module)
        run(module, x, state)
        for parameter in module.parameters():
            parameter.data.mul_(1.5)

    def step(x, state):
        y, state = ours.step(x[0], state)
        return y[None], state

    assert_same(run(ours, x, state, step), run(theirs, x, state), 2e-6)


def test_tied_weights_add_their_gradients(device):
    module = deep(device)
    module.weight_hh_l0_reverse, module.bias_hh_l0 = module.weight_hh_l0, module.bias_ih_l0
    assert_like_torch(module, torch.randn(4, 3, INPUT))


def test_gradients_accumulate_each_in_its_own_memory(device):
    module, x = make("LSTM", device), torch.randn(4, 3, INPUT, device=device)
    once = torch.autograd.grad(loss_of(outputs(module(x))), list(module.parameters()))
    for _ in range(2):
        loss_of(outputs(module(x))).backward()
    assert_same([each.grad for each in module.parameters()], [2 * each for each in once])


def test_saving_after_a_call(device):
    safetensors = pytest.importorskip("safetensors.torch")
    module, x = deep(device, peepholes=device == "cpu"), torch.randn(4, 3, INPUT)
    size, want = len(pickle.dumps(module)), run(module, x)
    assert len(pickle.dumps(module)) == pytest.approx(size, abs=100)  # storages are named by their addresses
    file, fresh = io.BytesIO(), deep(device, peepholes=device == "cpu")
    torch.save(module, file)
    fresh.load_state_dict(safetensors.load(safetensors.save(module.cpu().state_dict())))
    for other in (copy.deepcopy(module), torch.load(io.BytesIO(file.getvalue()), weights_only=False), fresh):
        assert type(other) is type(module)
        assert_same(run(other.to(device), x), want)


def test_dropout_follows_pytorchs_generator(device):
    module, x = deep(device, dropout=0.5), torch.randn(4, 3, INPUT)
    torch.manual_seed(5)
    first = run(module, x)
    with torch.random.fork_rng([device] * (device == "cuda")):
        second = run(module, x)
    assert not torch.equal(first["result 0"], second["result 0"])
    assert_same(run(module, x), second)
    torch.manual_seed(5)
    assert_same(run(module, x), first)


@pytest.mark.parametrize("way", ["checkpoint", "reentrant checkpoint", "offloading"])
def test_saved_tensors_may_be_dropped_or_moved(way, device):
    module, x = deep(device, dropout=0.5), torch.randn(4, 3, INPUT, device=device, requires_grad=True)

    def offloaded(function, x):
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: (tensor.detach().to("cpu", copy=True), tensor.device), lambda pair: pair[0].to(pair[1])
        ):
            return function(x)

    def gradients(wrap):
        torch.manual_seed(5)
        module.zero_grad()
        before, loss = len(native._tickets), loss_of([wrap(lambda x: module(x)[0], x)])
        held = len(native._tickets) - before
        loss.backward()
        assert len(native._tickets) == before  # though the loss is still alive
        return [each.grad for each in module.parameters()], held

    gc.collect()
    want, held_plainly = gradients(lambda function, x: function(x))
    got, held = gradients(offloaded if way == "offloading" else lambda *a: checkpoint(*a, use_reentrant="re" in way))
    assert_same(got, want)
    assert (held_plainly, held) == (2, 0)


def test_nothing_outlives_a_module_and_its_results(device):
    gc.collect()
    gc.disable()
    try:
        module, before = make("LSTM", device), len(native._tickets)
        with torch.no_grad():
            module(torch.ones(4, 3, INPUT, device=device))
        y, state = module(torch.ones(4, 3, INPUT, device=device))
        references = [weakref.ref(each) for each in (module, module.weight_hh_l0, y)]
        del module, y, state
        assert [each() for each in references] == [None] * 3
        assert len(native._tickets) == before
    finally:
        gc.enable()
