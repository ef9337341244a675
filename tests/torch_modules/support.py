"""Modules, their twins in torch.nn and in the core, and how their results and gradients are compared."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

import rnnkit as rk
import rnnkit.torch
from tests import variants
from tests.agreement import FLOORS, assert_close, errors, host, parts

INPUT, HIDDEN = 5, 17  # the same in most tests, since the GPU compiles a kernel for each size
needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="needs a PyTorch with TorchScript")

CELLS = ("LSTM", "GRU", "RNN")

quiet_projections = pytest.mark.filterwarnings("ignore:LSTM with projections is not supported with oneDNN")


def make(cell="LSTM", device="cpu", **options):
    return getattr(rnnkit.torch, cell)(INPUT, HIDDEN, device=device, **options)


def deep(device, cell="LSTM", **options):
    return make(cell, device, **{"num_layers": 2, "bidirectional": True} | options)


def make_variant(variant, device="cpu", dtype="float32", **options):
    """One of tests.variants.VARIANTS as a module, and the core layer with its weights."""
    cell, own = variants.VARIANTS[variant]
    module = make(cell.__name__, device, dtype=getattr(torch, dtype), **own | options)
    return module, cell.from_state_dict(
        module.state_dict(), input_size=INPUT, hidden_size=HIDDEN, dtype=dtype, **own | options
    )


def twin(module, dtype=torch.float64):
    """The torch.nn module with the same weights, on the CPU."""
    return rnnkit.torch.restore(copy.deepcopy(module)).to("cpu", dtype)


def random_state(module, *batch, requires_grad=False):
    count, weight = module.num_layers * (1 + module.bidirectional), module.weight_ih_l0
    widths = [module.proj_size or module.hidden_size] + [module.hidden_size] * (module.mode == "LSTM")
    state = [torch.randn(count, *batch, width).to(weight).detach().requires_grad_(requires_grad) for width in widths]
    return tuple(state) if len(state) == 2 else state[0]


def data_of(value):
    return value.data if isinstance(value, PackedSequence | rk.Ragged) else value


def outputs(result):
    """A call's tensors: y, each part of the state, and any cells."""
    y, state, *cells = result
    return [data_of(y), *parts(state), *map(data_of, cells)]


def leaf(value, like):
    """A copy of a call's input or state that needs a gradient, with the device and dtype of the tensor `like`."""
    if isinstance(value, PackedSequence):
        return value.to(like.device)._replace(data=leaf(value.data, like))
    if isinstance(value, rk.Ragged):
        return value.with_data(leaf(value.data, like))
    if isinstance(value, tuple):
        return tuple(leaf(part, like) for part in value)
    return None if value is None else value.detach().to(like, copy=True).requires_grad_()


def loss_of(tensors):
    """A sum with weights that differ from element to element, and are the same for any dtype and device."""
    generator = torch.Generator().manual_seed(7)
    return sum((each * torch.randn(each.shape, generator=generator).to(each)).sum() for each in tensors)


def run(module, x, state=None, call=None, **keywords):
    """By name, the results of `call` or else of the module, and the gradients of its arguments and parameters."""
    x, state = (leaf(value, next(module.parameters())) for value in (x, state))
    results = outputs((module if call is None else call)(x, state, **keywords))
    leaves = {"x": data_of(x)} | dict(zip("hc", () if state is None else parts(state), strict=False))
    leaves |= dict(module.named_parameters())
    gradients = torch.autograd.grad(loss_of(results), list(leaves.values()), materialize_grads=True)
    named = {f"result {index}": result for index, result in enumerate(results)}
    return named | {f"gradient of {name}": gradient for name, gradient in zip(leaves, gradients, strict=True)}


def assert_same(got, want, tolerance=0):
    """Two dicts of `run`, or two lists of tensors."""
    got, want = (each if isinstance(each, dict) else dict(enumerate(each)) for each in (got, want))
    assert got.keys() == want.keys()
    for name in want:
        assert_close(got[name], want[name], tolerance, str(name))


def assert_accurate(got, compute):
    """`got` has its dtype's accuracy. `compute(dtype)` finds the same in PyTorch's arithmetic."""
    want, plain = compute(torch.float64), None
    assert got.keys() == want.keys()
    for name, tensor in got.items():
        tolerance = FLOORS[str(tensor.dtype).removeprefix("torch.")]
        if tensor.shape == want[name].shape and errors(host(tensor), host(want[name])).max(initial=0) > tolerance:
            plain = plain or compute(tensor.dtype)
            tolerance = max(tolerance, 3 * errors(host(plain[name]), host(want[name])).max())
        assert_close(tensor, want[name], tolerance, name)


def assert_like_torch(module, x, state=None):
    assert_accurate(run(module, x, state), lambda dtype: run(twin(module, dtype), x, state))


class Tagger(nn.Module):
    """A model as users have them: a recurrent module between others."""

    def __init__(self, cell="LSTM", **options):
        super().__init__()
        self.before, self.rnn = nn.Linear(3, INPUT), getattr(nn, cell)(INPUT, HIDDEN, **options)
        self.after = nn.Linear(HIDDEN * (1 + self.rnn.bidirectional), 2)

    def forward(self, x):
        return self.after(self.rnn(self.before(x))[0])
