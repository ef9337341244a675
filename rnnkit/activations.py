"""The activations that layers accept, and their parameters."""

import math
from typing import NamedTuple

from rnnkit import checks

type ActivationLike = str | tuple[str] | tuple[str, float] | tuple[str, float, float]
type ActivationOption = ActivationLike | list[ActivationLike]

# Defaults of alpha and beta, as ONNX's operators have them, in the order of ActivationKind in include/activations.h.
DEFAULTS: dict[str, tuple[float, ...]] = {
    "sigmoid": (),
    "tanh": (),
    "relu": (),
    "identity": (),
    "affine": (1.0, 0.0),
    "leaky_relu": (0.01,),
    "thresholded_relu": (1.0,),
    "scaled_tanh": (1.0, 1.0),
    "hard_sigmoid": (0.2, 0.5),
    "elu": (1.0,),
    "softsign": (),
    "softplus": (),
}
_SPELLINGS = {name.replace("_", ""): name for name in DEFAULTS}


class Activation(NamedTuple):
    name: str
    alpha: float = 0.0
    beta: float = 0.0

    @property
    def kind(self) -> int:
        return list(DEFAULTS).index(self.name)

    def as_option(self) -> ActivationLike:
        defaults = DEFAULTS[self.name]
        return self.name if (self.alpha, self.beta)[: len(defaults)] == defaults else (self.name, self.alpha, self.beta)


SIGMOID, TANH = Activation("sigmoid"), Activation("tanh")


def parse(name: str, option: object, directions: int) -> tuple[Activation, ...]:
    """One activation for each direction, from a constructor's argument."""
    if isinstance(option, list | tuple) and len(option) == 2 and isinstance(option[1], str | tuple | list):
        if directions != 2:
            raise ValueError(f"{name}: expected one activation, as the layer has one direction, got {option!r}")
        return tuple(_parse_one(name, each) for each in option)
    return (_parse_one(name, option),) * directions


def as_option(per_direction: tuple[Activation, ...]) -> ActivationOption:
    """The plainest argument that `parse` turns into these activations."""
    options = [activation.as_option() for activation in per_direction]
    return options[0] if options[0] == options[-1] else options


def _parse_one(name: str, option: object) -> Activation:
    if not isinstance(option, list | tuple):
        option = (option,)
    if not 1 <= len(option) <= 3:
        raise ValueError(f"{name}: expected a name or (name, alpha, beta), got {option!r}")
    spelling, *given = option
    known = checks.choice(name, _SPELLINGS.get(str(spelling).lower().replace("_", ""), spelling), DEFAULTS)
    given = [checks.real(f"{name}'s alpha and beta", value) for value in given]
    if not all(map(math.isfinite, given)):
        raise ValueError(f"{name}: expected a finite alpha and beta, got {option!r}")
    defaults = DEFAULTS[known]
    if any(given[len(defaults) :]):
        raise ValueError(f"{name}: expected {len(defaults)} parameters for {known}, got {option!r}")
    return Activation(known, *given[: len(defaults)], *defaults[len(given) :])
