"""One step of every cell and variant in PyTorch's operations."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from rnnkit.activations import Activation
from rnnkit.network import CellOptions

# From the input's product with its bias [batch, gates * hidden], and the state, to the next state.
type Step = Callable[[Tensor, list[Tensor]], list[Tensor]]

ACTIVATIONS: dict[str, Callable[[Tensor, float, float], Tensor]] = {
    "sigmoid": lambda x, alpha, beta: x.sigmoid(),
    "tanh": lambda x, alpha, beta: x.tanh(),
    "relu": lambda x, alpha, beta: x.relu(),
    "identity": lambda x, alpha, beta: x,
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "leaky_relu": lambda x, alpha, beta: functional.leaky_relu(x, alpha),
    "thresholded_relu": lambda x, alpha, beta: torch.where(x <= alpha, 0, x),
    "scaled_tanh": lambda x, alpha, beta: alpha * (beta * x).tanh(),
    "hard_sigmoid": lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1),
    "elu": lambda x, alpha, beta: functional.elu(x, alpha),
    "softsign": lambda x, alpha, beta: functional.softsign(x),
    "softplus": lambda x, alpha, beta: functional.softplus(x, threshold=40),  # beyond which float64 rounds it to x
}


def activate(activation: Activation, x: Tensor, clip: float | None = None) -> Tensor:
    return ACTIVATIONS[activation.name](x if clip is None else x.clamp(-clip, clip), activation.alpha, activation.beta)


def lstm(options: CellOptions, weights: dict[str, Tensor]) -> Step:
    peepholes = weights["weight_ch"].chunk(3) if options.peepholes else ()

    def gate(argument: Tensor, index: int, c: Tensor) -> Tensor:
        return activate(options.gate, argument + peepholes[index] * c if peepholes else argument, options.clip)

    def step(projected: Tensor, state: list[Tensor]) -> list[Tensor]:
        h, c = state
        i, f, z, o = (projected + functional.linear(h, weights["weight_hh"], weights.get("bias_hh"))).chunk(4, -1)
        i = gate(i, 0, c)
        f = 1 - i if options.coupled_gates else gate(f, 1, c)
        c = f * c + i * activate(options.candidate, z, options.clip)
        h = gate(o, 2, c) * activate(options.cell, c)
        return [functional.linear(h, weights["weight_hr"]) if "weight_hr" in weights else h, c]

    return step


def gru(options: CellOptions, weights: dict[str, Tensor], reset_after: bool) -> Step:
    sizes = [2 * weights["weight_hh"].shape[1], weights["weight_hh"].shape[1]]
    gate_weight, candidate_weight = weights["weight_hh"].split(sizes)
    gate_bias, candidate_bias = weights["bias_hh"].split(sizes) if "bias_hh" in weights else (None, None)

    def step(projected: Tensor, state: list[Tensor]) -> list[Tensor]:
        (h,), (gates, n) = state, projected.split(sizes, -1)
        r, u = activate(options.gate, gates + functional.linear(h, gate_weight, gate_bias), options.clip).chunk(2, -1)
        recurrent = functional.linear(h if reset_after else r * h, candidate_weight, candidate_bias)
        n = activate(options.candidate, n + (r * recurrent if reset_after else recurrent), options.clip)
        return [u * h + (1 - u) * n if options.origin_mode else (1 - u) * h + u * n]

    return step


def rnn(options: CellOptions, weights: dict[str, Tensor]) -> Step:
    def step(projected: Tensor, state: list[Tensor]) -> list[Tensor]:
        recurrent = functional.linear(state[0], weights["weight_hh"], weights.get("bias_hh"))
        return [activate(options.candidate, projected + recurrent, options.clip)]

    return step
