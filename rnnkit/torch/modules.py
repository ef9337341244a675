"""The modules. An instance needs nothing that its namesake's lacks, so `accelerate` only changes its class."""

import copy
import inspect
from typing import Any

import torch
from torch import Tensor, nn

from rnnkit.network import suffix
from rnnkit.options import COMMON_DEFAULTS
from rnnkit.torch import dispatch
from rnnkit.torch.job import CELLS, Options

COMMON_KEYWORDS = ("reverse", "clip", "tf32")


class Accelerated(nn.RNNBase):
    """What the three modules add to their namesakes, ahead of which it stands among their bases."""

    _namesake: type[nn.RNNBase]
    _keywords: tuple[str, ...]  # of the core layer, beyond the namesake's
    _names_with_peepholes: tuple[str, ...] = ()  # cuDNN would misread them among torch.nn's flat weights
    rnnkit_options: Options = ()

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        options = {name: keywords.pop(name) for name in self._keywords if name in keywords}
        if "activation" in options and (len(arguments) > 3 or "nonlinearity" in keywords):
            raise TypeError("activation: expected either this or nonlinearity, got both")
        super().__init__(*arguments, **keywords)
        if options:
            self._set_options(options)
        if ("peepholes", True) in self.rnnkit_options:
            self._add_peepholes()

    def _set_options(self, given: dict[str, Any]) -> None:
        """Checks them as the core layer does, and keeps their plainest spelling."""
        cell, wanted = CELLS[self.mode], dict(self.rnnkit_options) | given
        checked = cell(1, 1, bidirectional=bool(self.bidirectional), seed=0, **wanted).options
        defaults = {name: each.default for name, each in inspect.signature(cell).parameters.items()} | COMMON_DEFAULTS
        hashable = {name: tuple(value) if type(value) is list else value for name, value in checked.items()}
        self.rnnkit_options = tuple(
            (name, hashable[name]) for name in self._keywords if checked[name] != defaults[name]
        )

    def _add_peepholes(self) -> None:
        bound, names = self.hidden_size**-0.5, []
        for index, own in enumerate(self._all_weights):
            name = "weight_ch" + suffix(*divmod(index, 2 if self.bidirectional else 1))
            self.register_parameter(name, nn.Parameter(self.weight_ih_l0.new_empty(3 * self.hidden_size)))
            nn.init.uniform_(getattr(self, name), -bound, bound)
            names += [*own, name]
        self._names_with_peepholes = tuple(names)

    def forward(
        self, input: Any, hx: Any = None, lengths: Any = None, resets: Any = None, return_cells: bool = False
    ) -> Any:
        """As in torch.nn, and `input` may also be a Ragged.

        `lengths` are those of padded sequences, on either device, in any order, zeros included. `resets` has a boolean
        for each step of the input: True starts a new episode there, from zero state. With `return_cells` an LSTM
        returns (y, state, cells).
        """
        return dispatch.forward(self, input, hx, lengths, resets, return_cells)

    def step(self, input: Tensor, hx: Any = None, resets: Any = None) -> tuple[Tensor, Any]:
        """Run one step [batch, input] or [input], and return (y, state). It is differentiable, and hooks see it."""
        if self.bidirectional or ("reverse", True) in self.rnnkit_options:
            raise ValueError("step: expected a forward module, got one that also or only runs in reverse")
        if not isinstance(input, Tensor) or input.ndim not in (1, 2):
            given = f"shape {tuple(input.shape)}" if isinstance(input, Tensor) else type(input).__name__
            raise ValueError(f"input: expected one step [batch, {self.input_size}] or [{self.input_size}], got {given}")
        axis = 1 if self.batch_first and input.ndim == 2 else 0
        more = {} if resets is None else {"resets": torch.as_tensor(resets).unsqueeze(axis)}
        y, state = self(input.unsqueeze(axis), hx, **more)
        return y.squeeze(axis), state

    def flatten_parameters(self) -> None:
        """Does nothing. Many models call it before every forward, but only cuDNN needs its copy of the weights."""

    def _init_flat_weights(self) -> None:
        super()._init_flat_weights()
        super().flatten_parameters()  # on construction and moves, for the calls that torch.nn serves

    def extra_repr(self) -> str:
        return ", ".join([super().extra_repr(), *(f"{name}={value!r}" for name, value in self.rnnkit_options)])

    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript compiles only torch.nn's own forward."""
        from rnnkit.torch.swap import restore

        return restore(copy.copy(self))


class LSTM(Accelerated, nn.LSTM):
    """torch.nn.LSTM, which also takes these keywords of rnnkit.LSTM: peepholes, coupled_gates, gate_activation,
    candidate_activation, cell_activation, reverse, clip and tf32."""

    _namesake = nn.LSTM
    _keywords = (
        "peepholes", "coupled_gates", "gate_activation", "candidate_activation", "cell_activation", *COMMON_KEYWORDS
    )  # fmt: skip


class GRU(Accelerated, nn.GRU):
    """torch.nn.GRU, which also takes these keywords of rnnkit.GRU: reset_after, origin_mode, gate_activation,
    candidate_activation, reverse, clip and tf32."""

    _namesake = nn.GRU
    _keywords = ("reset_after", "origin_mode", "gate_activation", "candidate_activation", *COMMON_KEYWORDS)


class RNN(Accelerated, nn.RNN):
    """torch.nn.RNN, which also takes these keywords of rnnkit.RNN: activation, reverse, clip and tf32."""

    _namesake = nn.RNN
    _keywords = ("activation", *COMMON_KEYWORDS)
