"""accelerate and restore."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import rnnkit.torch
from rnnkit.torch import accelerate, restore
from tests.torch_modules.support import CELLS, HIDDEN, INPUT, Tagger, assert_same, make, needs_torchscript, run


@pytest.mark.parametrize("cell", CELLS)
def test_only_the_class_changes(cell, engine_only):
    model, x, seen = Tagger(cell), torch.randn(4, 2, 3), []
    rnn, parameters = model.rnn, list(model.parameters())
    rnn.register_forward_pre_hook(lambda module, arguments: (2 * arguments[0],))
    rnn.register_forward_hook(lambda module, arguments, result: seen.append(module))
    rnn.weight_hh_l0.register_hook(lambda gradient: seen.append("gradient"))
    optimizer, want = torch.optim.SGD(parameters, 0.1), model(x)
    assert accelerate(model) is model
    assert model.rnn is rnn and type(rnn) is getattr(rnnkit.torch, cell)
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert_same([got := model(x)], [want], 2e-6)
    got.sum().backward()
    assert seen == [rnn, rnn, "gradient"]
    optimizer.step()
    trained = model(x)
    assert restore(accelerate(model, tf32=True)) is model
    assert type(rnn) is getattr(nn, cell) and b"rnnkit" not in pickle.dumps(list(vars(rnn)))
    assert_same([model(x)], [trained], 2e-6)
    assert not torch.allclose(trained, want)


def test_parametrizations_stay_and_can_be_removed(engine_only):
    module, x = parametrizations.weight_norm(nn.GRU(INPUT, HIDDEN), "weight_hh_l0"), torch.randn(4, 2, INPUT)
    with torch.no_grad():
        module(x)  # so that torch.nn holds no computed weight, which it could not copy
    untouched, own = copy.deepcopy(module), module.parametrizations
    want = run(untouched, x)
    assert isinstance(accelerate(module), rnnkit.torch.GRU) and module.parametrizations is own
    assert not isinstance(untouched, rnnkit.torch.GRU)
    assert_same(run(module, x), want, 2e-6)
    assert not isinstance(restore(module), rnnkit.torch.GRU)
    assert_same(run(module, x), want)
    parametrize.remove_parametrizations(accelerate(module), "weight_hh_l0")
    assert type(module) is rnnkit.torch.GRU
    assert_same([module(x)[0]], [want["result 0"]], 2e-6)


class Initialised(nn.LSTM):
    def reset_parameters(self):
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=0.1)


class LastOutput(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0][-1]


def test_a_subclass_with_its_own_forward_is_left_alone():
    module, x = LastOutput(INPUT, HIDDEN), torch.randn(4, 2, INPUT)
    want = module(x)
    assert type(accelerate(module)) is LastOutput
    assert torch.equal(module(x), want)


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit.* is (deprecated|not supported)")
def test_scripted_children_are_left_alone():
    model = nn.ModuleList([torch.jit.script(nn.Linear(2, 2)), nn.GRU(2, 2)])
    assert [isinstance(each, rnnkit.torch.GRU) for each in accelerate(model)] == [False, True]


def test_a_module_with_a_child_named_step_is_left_alone():
    model = nn.ModuleList([nn.GRU(2, 2), nn.GRU(2, 2)])
    model[0].step = nn.Linear(2, 2)
    assert [isinstance(each, rnnkit.torch.GRU) for each in accelerate(model)] == [False, True]


def test_another_subclass_is_accelerated_and_stays_one(engine_only):
    module, x = Initialised(INPUT, HIDDEN), torch.randn(4, 2, INPUT)
    want = run(module, x)
    for each in (accelerate(module), pickle.loads(pickle.dumps(module)), copy.deepcopy(module)):
        assert isinstance(each, Initialised) and isinstance(each, rnnkit.torch.LSTM)
        assert_same(run(each, x), want, 2e-6)
    assert type(restore(module)) is Initialised


def test_tf32_is_kept_until_it_is_given_again():
    model = accelerate(Tagger(), tf32=True)
    assert repr(accelerate(model).rnn) == repr(make(tf32=True)) == "LSTM(5, 17, tf32=True)"
    assert repr(accelerate(model, tf32=False).rnn) == "LSTM(5, 17)"


def test_a_variant_is_not_restored_and_nothing_changes():
    model = nn.ModuleDict({"plain": make(), "odd": make("GRU", reset_after=False)})
    with pytest.raises(ValueError, match=r"odd: expected a variant that torch\.nn has, got one with reset_after"):
        restore(model)
    assert type(model["plain"]) is rnnkit.torch.LSTM
    with pytest.raises(TypeError, match=r"model: expected a torch\.nn\.Module, got OrderedDict"):
        accelerate(model.state_dict())


@pytest.mark.filterwarnings("ignore:.*(quantiz|deprecated)")
def test_dynamic_quantization_needs_restore():
    model = accelerate(Tagger())
    assert type(torch.ao.quantization.quantize_dynamic(model, {nn.LSTM}).rnn) is rnnkit.torch.LSTM
    assert (
        type(torch.ao.quantization.quantize_dynamic(restore(model), {nn.LSTM}).rnn)
        is torch.ao.nn.quantized.dynamic.LSTM
    )
