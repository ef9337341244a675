"""A module's call as every way of running it sees it: plain values and tensors, which PyTorch can trace.

Older versions of Dynamo cannot trace the properties of a named tuple, so these have methods instead.
"""

import functools
from typing import Any, NamedTuple

from torch import Tensor

from rnnkit.batch import Layout
from rnnkit.cells import GRU, LSTM, RNN
from rnnkit.network import Network

type Options = tuple[tuple[str, Any], ...]  # keywords that torch.nn lacks, without those at their defaults

CELLS: dict[str, Any] = {"LSTM": LSTM, "GRU": GRU, "RNN_TANH": RNN, "RNN_RELU": RNN}


class Stack(NamedTuple):
    """A module's attributes of these names."""

    mode: str
    input_size: int
    hidden_size: int
    num_layers: int
    bias: bool
    batch_first: bool
    bidirectional: bool
    proj_size: int
    rnnkit_options: Options

    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    def state_widths(self) -> tuple[int, ...]:
        return (self.proj_size or self.hidden_size, self.hidden_size) if self.mode == "LSTM" else (self.hidden_size,)

    def is_standard(self) -> bool:
        """Whether torch.nn has its equations."""
        return all(name == "tf32" for name, _ in self.rnnkit_options)

    def layer(self, index: int) -> "Stack":
        input_size = self.directions() * self.state_widths()[0] if index else self.input_size
        return Stack(self.mode, input_size, self.hidden_size, 1, *self[4:])


class Rows(NamedTuple):
    """Which rows of x are the steps of which sequence."""

    layout: Layout
    size: int  # sequences
    lengths: Tensor | None  # optional for padded data; for "packed", the batch size of each step
    resets: Tensor | None  # shaped as x without its last axis


class Job(NamedTuple):
    """Its results are a list: y, each part of the final state, and the cells if wanted."""

    stack: Stack
    rows: Rows
    return_cells: bool
    x: Tensor  # three axes if padded, else two
    state: list[Tensor]  # empty for zeros; else h, and c if the cell has one, each [layers * directions, size, width]
    weights: list[Tensor]  # in the order of the core layer's state dict

    def tensors(self) -> list[Tensor]:
        """All that have gradients."""
        return [self.x, *self.state, *self.weights]

    def on(self, tensors: list[Tensor]) -> "Job":
        """The same job on other `tensors`."""
        weights = 1 + len(self.state)
        return Job(self.stack, self.rows, self.return_cells, tensors[0], tensors[1:weights], tensors[weights:])


@functools.lru_cache(maxsize=256)
def network_of(stack: Stack, dtype: Any = "float32", device: Any = "cpu") -> Network:
    options = stack._asdict() | dict(stack.rnnkit_options)
    del options["mode"], options["rnnkit_options"]
    if stack.mode != "LSTM":
        del options["proj_size"]
    if stack.mode == "RNN_RELU":
        options["activation"] = "relu"
    options["bidirectional"] = bool(stack.bidirectional)  # torch.nn takes anything that has a truth value
    return CELLS[stack.mode]._network_without_weights(**options, dtype=dtype, device=device)
