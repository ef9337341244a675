"""Changes the class of a model's recurrent modules, and nothing else about them."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn.utils import parametrize

from rnnkit import checks
from rnnkit.torch.dispatch import stack_of
from rnnkit.torch.modules import GRU, LSTM, RNN, Accelerated

OURS: dict[type, type] = {nn.LSTM: LSTM, nn.GRU: GRU, nn.RNN: RNN}
_ORIGINALS = {ours: theirs for theirs, ours in OURS.items()}  # gains the classes made for users' subclasses
# A subclass that defines one of these has its own idea of a call.
_BEHAVIOUR = ("forward", "permute_hidden", "check_forward_args", "check_input", "check_hidden_size")


def accelerate[Model: nn.Module](model: Model, tf32: bool | None = None) -> Model:
    """Make every LSTM, GRU and RNN of `model` rnnkit's, in place, and return `model`.

    Parameters, buffers, hooks and parametrizations stay the very same objects. A subclass with its own `forward` is
    left alone. `tf32`, if given, says whether these modules may use TF32 on the GPU.
    """
    options = {} if tf32 is None else {"tf32": checks.flag("tf32", tf32)}
    for module in _modules(model).values():
        # The method `step` would hide a child, parameter or buffer of that name.
        if isinstance(module, tuple(OURS)) and not isinstance(getattr(module, "step", None), nn.Module | Tensor):
            _change_class(module, _accelerated)
        if options and isinstance(module, Accelerated):
            module._set_options(options)
    return model


def restore[Model: nn.Module](model: Model) -> Model:
    """Give every one of rnnkit's modules in `model` its torch.nn class, in place, and return `model`."""
    found = {
        name: module
        for name, module in _modules(model).items()
        if parametrize.type_before_parametrizations(module) in _ORIGINALS
    }
    for name, module in found.items():
        if not stack_of(module).is_standard():
            options = ", ".join(option for option, _ in module.rnnkit_options if option != "tf32")
            raise ValueError(f"{name or 'model'}: expected a variant that torch.nn has, got one with {options}")
    for module in found.values():
        vars(module).pop("rnnkit_options", None)
        _change_class(module, _ORIGINALS.__getitem__)
        module.flatten_parameters()
    return model


def _modules(model: Any) -> dict[str, Any]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model: expected a torch.nn.Module, got {type(model).__name__}")
    return dict(model.named_modules())


def _change_class(module: nn.Module, change: Callable[[type], type]) -> None:
    old = parametrize.type_before_parametrizations(module)
    new = change(old)
    if new is not old:
        # A parametrized module has a class of its own, with a property for each tensor, on top of the real one.
        own = type(module)
        module.__class__ = new if own is old else type(own.__name__, (new,), dict(vars(own)))


@functools.cache
def _accelerated(cls: type) -> type:
    if cls in OURS or issubclass(cls, Accelerated):
        return OURS.get(cls, cls)
    namesake = next(each for each in OURS if issubclass(cls, each))
    if any(getattr(cls, name) is not getattr(namesake, name) for name in _BEHAVIOUR):
        return cls

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _new_accelerated, (cls,), self.__getstate__()  # pickle cannot find a class that was made here

    made = type(cls.__name__, (cls, OURS[namesake]), {"__reduce_ex__": reduce})
    _ORIGINALS[made] = cls
    return made


def _new_accelerated(cls: type) -> object:
    return object.__new__(_accelerated(cls))
