"""The slower path: any job in PyTorch's own operations, on any device, differentiable to any order."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rnnkit.activations import Activation
from rnnkit.network import CellOptions
from rnnkit.torch import equations, marks
from rnnkit.torch.job import Job, Rows, Stack, network_of

Move = Callable[[Tensor], Tensor]


def forward(job: Job) -> list[Tensor]:
    stack, rows, options = job.stack, job.rows, dict(job.stack.rnnkit_options)
    to_steps, from_steps, real = _time_major(job.x, rows)
    x = _masked(real, to_steps(job.x))
    resets = None if rows.resets is None else _masked(real, to_steps(rows.resets.to(x.device)[..., None]))
    passes = stack.num_layers * stack.directions()
    state = job.state or [x.new_zeros((passes, rows.size, width)) for width in stack.state_widths()]
    names, variants = _constants(tuple(stack))
    finals: list[list[Tensor]] = []
    for _ in range(stack.num_layers):
        histories = []
        for direction, (gate, candidate, cell, *flags) in enumerate(variants):
            index = len(finals)
            weights = dict(zip(names, job.weights[index * len(names) :], strict=False))
            variant = CellOptions(Activation(*gate), Activation(*candidate), Activation(*cell), *flags)
            if stack.mode == "GRU":
                step = equations.gru(variant, weights, options.get("reset_after", True))
            else:
                step = (equations.lstm if stack.mode == "LSTM" else equations.rnn)(variant, weights)
            projected = functional.linear(x, weights["weight_ih"], weights.get("bias_ih"))
            reverse = direction == 1 or options.get("reverse", False)
            history, final = _scan(step, projected, [part[index] for part in state], real, resets, reverse)
            histories.append(history)
            finals.append(final)
        x, *cells = [_masked(real, torch.cat(halves, -1)) for halves in zip(*histories, strict=True)]
    results = [x, *[torch.stack(parts) for parts in zip(*finals, strict=True)], *(cells if job.return_cells else [])]
    if rows.lengths is not None and rows.layout in ("time_major", "batch_major"):
        # Lengths that could not be read could not be checked, so a bad one makes its sequence NaN, as on the GPU.
        assert real is not None
        bad = real.sum(0) != rows.lengths.to(x.device)[:, None]
        results = [torch.where(bad, torch.nan, each) for each in results]
    return [each if 0 < index <= len(state) else from_steps(each) for index, each in enumerate(results)]


@marks.constant
def _constants(attributes: tuple[Any, ...]) -> tuple[tuple[str, ...], tuple[Any, ...]]:
    """The parameters of one layer and direction, and each direction's CellOptions, in plain tuples."""
    network = network_of(Stack(*attributes))
    names = tuple(key.removesuffix("_l0") for key in network.shapes if key.endswith("_l0"))
    return names, tuple((*map(tuple, each[:3]), *each[3:]) for each in network.config.cell_options)


def _scan(
    step: equations.Step, inputs: Tensor, state: list[Tensor], real: Tensor | None, resets: Tensor | None, reverse: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """One layer in one direction. Returns each part of the state at every step, and at the end."""
    steps, history = inputs.unbind(), []
    if not steps:
        return [part.expand(0, *part.shape) for part in state], state
    for t in reversed(range(len(steps))) if reverse else range(len(steps)):
        edge = t + 1 if reverse else t  # a reset at `edge` parts it from the step before it
        if resets is not None and edge < len(steps):
            state = [torch.where(resets[edge], 0, part) for part in state]
        new = step(steps[t], state)
        state = new if real is None else [torch.where(real[t], *pair) for pair in zip(new, state, strict=True)]
        history.append(state)
    return [torch.stack(parts[::-1] if reverse else parts) for parts in zip(*history, strict=True)], state


def _masked(real: Tensor | None, values: Tensor) -> Tensor:
    return values if real is None else torch.where(real, values, values.new_zeros(()))


def _time_major(x: Tensor, rows: Rows) -> tuple[Move, Move, Tensor | None]:
    """Functions from x's form to [steps, batch, width] and back, and which of [steps, batch, 1] are not padding."""
    layout, size, lengths, _ = rows
    if layout in ("time_major", "batch_major"):
        axis = 1 if layout == "batch_major" else 0

        def swap(values: Tensor) -> Tensor:
            return values.transpose(0, axis).contiguous()

        steps = torch.arange(x.shape[axis], device=x.device)[:, None]
        return swap, swap, None if lengths is None else (steps < lengths.to(x.device))[..., None]

    # Both forms are runs of consecutive rows: a run is a step if packed, and a sequence if ragged.
    assert lengths is not None
    packed = layout == "packed"
    within = torch.arange(size if packed else int(lengths.max()) if size else 0, device=lengths.device)
    filled = within < lengths[:, None]
    sources = torch.where(filled, (lengths.cumsum(0) - lengths)[:, None] + within, 0).to(x.device)
    runs, places = filled.nonzero().to(x.device).unbind(1)
    targets = (runs, places) if packed else (places, runs)
    real, sources = (filled, sources) if packed else (filled.T, sources.T)
    return lambda values: values[sources], lambda values: values[targets], real.to(x.device)[..., None]
