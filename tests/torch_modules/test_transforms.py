"""What the engines cannot serve takes a slower path: second derivatives, torch.func, tracers and other devices."""

import copy
import io

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import functional_call, grad, jvp, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils._per_sample_grad import call_for_per_sample_grads
from torch.nn.utils.rnn import pack_sequence

from rnnkit.torch import accelerate, rule
from tests.torch_modules.support import (
    CELLS,
    HIDDEN,
    INPUT,
    Tagger,
    assert_same,
    loss_of,
    make,
    needs_torchscript,
    outputs,
    random_state,
    twin,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.* is (deprecated|not supported)")


@pytest.mark.parametrize("cell", CELLS)
def test_a_gradient_penalty(cell, device):
    def gradients(module):
        torch.manual_seed(1)
        x = torch.randn(9, INPUT).to(module.weight_ih_l0).requires_grad_()
        results = outputs(module(pack_sequence(x.split([2, 4, 3]), enforce_sorted=False), random_state(module, 3)))
        (slope,) = torch.autograd.grad(loss_of(each.square() for each in results), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *module.parameters()])

    module = make(cell, device, num_layers=2, bidirectional=True, dropout=0.3 * (device == "cpu"), dtype=torch.float64)
    module.bias_hh_l0 = module.bias_ih_l0
    assert_same(gradients(module), gradients(twin(module)), 1e-12)


def test_second_derivatives_with_lengths_resets_and_a_variant():
    module = make("LSTM", bidirectional=True, peepholes=True, dtype=torch.float64)
    x, resets = torch.randn(4, 3, INPUT, dtype=torch.float64, requires_grad=True), torch.rand(4, 3) < 0.3

    def call(x, h, c, weight):
        return tuple(outputs(functional_call(module, {"weight_ch_l0": weight}, (x, (h, c), [4, 0, 2], resets, True))))

    arguments = [x, *random_state(module, 3, requires_grad=True), module.weight_ch_l0]
    assert torch.autograd.gradgradcheck(call, arguments, fast_mode=True)


def test_per_sample_gradients_honour_each_samples_length(device):
    module, x = make("GRU", device, bidirectional=True), torch.randn(3, 4, INPUT, device=device)
    weights, lengths = dict(module.named_parameters()), torch.tensor([4, 0, 2], device=device)

    def loss(weights, x, length):
        return functional_call(module, weights, (x, None, length))[1].square().sum()

    got = vmap(grad(loss), (None, 0, 0))(weights, x, lengths)
    for index in range(3):
        want = torch.autograd.grad(loss(weights, x[index], lengths[index]), list(weights.values()))
        assert_same([each[index] for each in got.values()], want, 2e-6)


def test_a_bad_length_that_cannot_be_read_gives_nan():
    module = make("GRU")
    y, h = vmap(lambda x, length: module(x, None, length))(torch.ones(4, 2, INPUT), torch.tensor([2, 3, -1, 1.5]))
    assert y.isnan().flatten(1).all(1).tolist() == h.isnan().flatten(1).any(1).tolist() == [False, True, True, True]


def test_jacobians_by_every_route(device):
    module, x = make("LSTM", device), torch.randn(3, INPUT, device=device)

    def call(x):
        return module(x)[0]

    want, tangent = torch.autograd.functional.jacobian(call, x), torch.randn_like(x)
    batched = torch.autograd.functional.jacobian(call, x, vectorize=True)
    assert_same([batched, torch.func.jacrev(call)(x), torch.func.jacfwd(call)(x)], [want] * 3, 2e-6)
    with forward_ad.dual_level(), torch.no_grad():
        pushed = forward_ad.unpack_dual(call(forward_ad.make_dual(x, tangent))).tangent
    assert_same([pushed, jvp(call, (x,), (tangent,))[1]], [(want * tangent).sum((2, 3))] * 2, 2e-6)


TRACERS = {
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
    "strict export": lambda model, x: torch.export.export(model, (x,), strict=True).module(),
    "make_fx": lambda model, x: make_fx(model)(x),
    "symbolic_trace": lambda model, x: torch.fx.symbolic_trace(model),
    "jit.trace": lambda model, x: torch.jit.trace(model, x),
    "jit.script": lambda model, x: torch.jit.script(model),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*_flat_weights")
@pytest.mark.parametrize("tracer", [pytest.param(key, marks=[needs_torchscript] * ("jit" in key)) for key in TRACERS])
def test_a_model_can_still_be_traced(tracer):
    model, (example, x) = Tagger(num_layers=2).eval(), torch.randn(2, 4, 2, 3)
    with torch.no_grad():
        traced = TRACERS[tracer](accelerate(copy.deepcopy(model)), example)
        assert_same([traced(x)], [model(x)], 2e-6)
    assert "rnnkit" not in traced.code


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_variant_honours_new_lengths_and_resets(strict):
    module = make("LSTM", bidirectional=True, peepholes=True, clip=0.5)
    example, given = (
        (torch.randn(3, 2, INPUT), None, torch.tensor(n), torch.rand(3, 2) < 0.4) for n in ([3, 3], [0, 2])
    )
    exported = torch.export.export(module, example, strict=strict).module()
    assert_same(outputs(exported(*given)), outputs(module(*given)), 2e-6)


@needs_torchscript
def test_a_variant_cannot_be_scripted():
    with pytest.raises(ValueError, match=r"expected a variant that torch\.nn has, got one with peepholes, clip"):
        torch.jit.script(make("LSTM", peepholes=True, clip=0.5))


@pytest.mark.filterwarnings("ignore")
def test_onnx_export_still_gives_an_lstm_node():
    onnx = pytest.importorskip("onnx")
    torch.onnx.export(accelerate(Tagger()), (torch.ones(4, 1, 3),), file := io.BytesIO(), dynamo=False)
    assert "LSTM" in [node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node]


@pytest.mark.parametrize("lengths", [None, [4, 0, 2]])
def test_another_device(lengths):
    module = make("LSTM", "meta", bidirectional=True)
    y, (h, _) = module(torch.ones(4, 3, INPUT, device="meta"), lengths=lengths)
    y.sum().backward()
    assert (y.shape, h.shape) == ((4, 3, 2 * HIDDEN), (2, 3, HIDDEN))
    assert y.is_meta and module.weight_hh_l0.grad.is_meta


@pytest.mark.parametrize("lengths", [None, [4, 0, 2]])
def test_another_dtype(lengths):
    module, x = make("GRU", dtype=torch.bfloat16), torch.randn(4, 3, INPUT, dtype=torch.bfloat16)
    got = outputs(module(x, lengths=lengths))
    assert got[0].dtype is torch.bfloat16
    assert_same(got, outputs(module.float()(x.float(), lengths=lengths)), 2**-6)


def test_a_tensor_subclass_sees_its_operations():
    class Marked(torch.Tensor):
        pass

    module, x = make("GRU"), torch.randn(4, 3, INPUT)
    with torch.no_grad():
        y, _ = module(x.as_subclass(Marked))
    assert type(y) is Marked
    assert_same([y], [module(x)[0]], 2e-6)


def test_a_tensor_that_outlived_a_transform():
    module, x, kept = make("GRU"), torch.randn(4, 3, INPUT), []
    grad(lambda x: kept.append(2 * x) or x.sum())(x)
    with torch.no_grad():
        assert_same(module(kept[0]), module(2 * x), 2e-6)


def test_a_traced_backward_pass_is_no_constant():
    x, (example, dy) = torch.randn(4, INPUT, requires_grad=True), torch.randn(2, 4, HIDDEN)
    y, _ = make("GRU")(x)

    def pull(dy):
        return torch.autograd.grad(y, x, dy, retain_graph=True)

    assert_same(make_fx(pull)(example)(dy), pull(dy), 2e-6)


def test_expanded_weights_give_per_sample_gradients():
    module, x = make("GRU", batch_first=True), torch.randn(3, 4, INPUT)
    call_for_per_sample_grads(module)(x)[0].sum().backward()
    want = [torch.autograd.grad(module(sample)[0].sum(), module.weight_hh_l0)[0] for sample in x]
    assert_same(module.weight_hh_l0.grad_sample, want, 2e-6)


def test_a_gpu_that_rnnkit_cannot_use_gets_a_warning(monkeypatch):
    monkeypatch.setattr("rnnkit.cuda.is_available", lambda: False)
    with pytest.warns(UserWarning, match="rnnkit cannot use cuda:99"):
        assert not rule.has_engine(torch.float32, torch.device("cuda:99"))
