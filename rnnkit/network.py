"""A layer as the engines see it: its configuration, and its weights cut into stages."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from rnnkit.activations import SIGMOID, TANH, Activation

Weights: TypeAlias = Mapping[str, NDArray[Any]]


class CellOptions(NamedTuple):
    """One direction's variant of a cell: CellOptions of include/cells.h."""

    gate: Activation = SIGMOID
    candidate: Activation = TANH
    cell: Activation = TANH
    clip: float | None = None
    peepholes: bool = False
    coupled_gates: bool = False
    origin_mode: bool = True


class Stage(NamedTuple):
    """A product with the previous stage's output, then one of the element-wise equations of include/cells.h.

    A step is one stage or two. The first reads the previous step's h, and the last gives the new h.
    """

    equation: str
    recurrent: NDArray[Any]  # [gates, units, width of the previous stage]
    input: NDArray[Any] | None = None  # [gates, units, width of the layer's input]
    bias: NDArray[Any] | None = None  # [gates, units], added to the input's product
    constants: NDArray[Any] | None = None  # [count, units]: peepholes, or a GRU's recurrent candidate bias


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
    weights: Weights  # by state-dict key; on the host, and never changed
    cut: Callable[[Config, Weights], list[Stage]]  # one layer and direction's weights, without suffix, as stages

    def weights_of(self, layer: int, direction: int) -> Weights:
        ending = suffix(layer, direction)
        return {key.removesuffix(ending): value for key, value in self.weights.items() if key.endswith(ending)}

    def stages(self, layer: int, direction: int) -> list[Stage]:
        return self.cut(self.config, self.weights_of(layer, direction))
