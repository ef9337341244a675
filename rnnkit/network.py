"""A layer as the engines see it: its configuration, its parameters, and how they make the stages of a step."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from rnnkit._native.cpu import equation_traits
from rnnkit.activations import SIGMOID, TANH, Activation

type Weights = Mapping[str, NDArray[Any]]
type Shapes = dict[str, tuple[int, ...]]


class CellOptions(NamedTuple):
    """One direction's variant of a cell: CellOptions of include/unit.h."""

    gate: Activation = SIGMOID
    candidate: Activation = TANH
    cell: Activation = TANH
    clip: float | None = None
    peepholes: bool = False
    coupled_gates: bool = False
    origin_mode: bool = True


class Gates(NamedTuple):
    """Consecutive gates of a parameter, whose first axis is [gates * units]."""

    name: str  # without the suffix of its layer and direction
    size: int
    first: int = 0


class StageLayout(NamedTuple):
    """A product with the previous stage's output, then one of the element-wise equations of include/cells.h.

    A step is one stage or two. The first reads the previous step's h, and the last gives the new h.
    """

    equation: str
    units: int
    recurrent: Gates
    input: Gates | None = None
    biases: tuple[Gates, ...] = ()  # added to the input's product, from its first gate on; the first covers all gates
    constants: Gates | None = None  # peepholes, or a GRU's recurrent candidate bias

    @property
    def uses_carry(self) -> bool:
        return equation_traits(self.equation)[1]

    @property
    def reads_apart(self) -> bool:
        return equation_traits(self.equation)[2]


class Place(NamedTuple):
    """Where some Gates of one layer and direction lie."""

    parameter: int  # in state-dict order
    offset: int  # in elements
    shape: tuple[int, ...]  # [gates, units] or [gates, units, depth]


@dataclass(frozen=True, kw_only=True)
class Config:
    """A layer's checked arguments."""

    cell: str  # "lstm", "gru" or "rnn"
    input_size: int
    hidden_size: int
    num_layers: int
    proj_size: int = 0
    reset_after: bool = True
    cell_options: tuple[CellOptions, ...]  # one for each direction
    state_widths: tuple[int, ...]  # of h, and of c if the cell has one
    bias: bool
    reverse: bool
    dropout: float
    batch_first: bool
    dtype: str
    device: str  # "cpu", "cuda" or "cuda:1"
    backend: str
    schedule: str
    tf32: bool

    @property
    def directions(self) -> int:
        return len(self.cell_options)

    @property
    def output_size(self) -> int:
        return self.directions * self.state_widths[0]

    def layer_input_size(self, layer: int) -> int:
        return self.output_size if layer else self.input_size


def suffix(layer: int, direction: int) -> str:
    """What PyTorch appends to the parameter names of one layer and direction."""
    return f"_l{layer}_reverse" if direction else f"_l{layer}"


@dataclass(frozen=True)
class Network:
    config: Config
    shapes: Shapes  # of the parameters, by state-dict key and in that order
    layout: tuple[StageLayout, ...]  # the same in every layer and direction
    weights: Weights | None  # on the host, and never changed; None if each call brings its own

    def __post_init__(self) -> None:
        for stage in self.layout:
            if equation_traits(stage.equation)[0] != stage.recurrent.size:
                wanted = f"one of include/cells.h with {stage.recurrent.size} gates"
                raise ValueError(f"equation: expected {wanted}, got {stage.equation!r}")

    @functools.cached_property
    def shape_list(self) -> tuple[tuple[int, ...], ...]:
        return tuple(self.shapes.values())

    @functools.cached_property
    def _indices(self) -> dict[str, int]:
        return {key: index for index, key in enumerate(self.shapes)}

    def place(self, layer: int, direction: int, stage: StageLayout, gates: Gates) -> Place:
        key = gates.name + suffix(layer, direction)
        depth = self.shapes[key][1:]
        return Place(
            self._indices[key], gates.first * stage.units * math.prod(depth), (gates.size, stage.units, *depth)
        )
