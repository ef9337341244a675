"""The engines under autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rnnkit.torch import marks, native, plain, rule
from rnnkit.torch.job import Job, Rows

Gradients = Callable[[Job, Tensor, list[Tensor | None], bool, bool], list[Tensor | None]]


class Recurrence(torch.autograd.Function):
    """For eager mode, where a registered operator would cost more than a whole step."""

    @staticmethod
    def forward(context: Any, job: Job, *tensors: Tensor) -> tuple[Tensor, ...]:
        results, ticket = native.record(job)
        save(context, job, ticket)
        return tuple(results)

    @staticmethod
    @marks.inline_only
    def backward(context: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        readable = all(each is None or rule.is_readable(each) for each in given)
        return None, *backward(context, given, context.needs_input_grad[1:], native.gradients if readable else None)


# Function.apply first spends microseconds on torch.func, whose calls never come here.
recorded = super(torch.autograd.Function, Recurrence).apply


def save(context: Any, job: Job, ticket: Tensor) -> None:
    layout, size, lengths, resets = job.rows
    context.form = job.stack, layout, size, job.return_cells, len(job.state)
    # The caller may reuse its lengths and resets before backward.
    copies = [None if each is None else each.clone() for each in (lengths, resets)]
    context.save_for_backward(ticket, *copies, *job.tensors())
    context.set_materialize_grads(False)


def backward(
    context: Any, given: Sequence[Tensor | None], wanted: Sequence[bool], gradients: Gradients | None
) -> list[Tensor | None]:
    """The gradients of the saved job's tensors: from the engine's `gradients` if they can serve."""
    stack, layout, size, return_cells, parts = context.form
    ticket, lengths, resets, x, *rest = context.saved_tensors
    job = Job(stack, Rows(layout, size, lengths, resets), return_cells, x, rest[:parts], rest[parts:])
    if gradients is None or torch.is_grad_enabled():
        return _differentiable_gradients(job, given, wanted)
    found = gradients(job, ticket, list(given), wanted[0], any(wanted[1 + parts :]))
    return [gradient if needed else None for gradient, needed in zip(found, wanted, strict=True)]


def _differentiable_gradients(job: Job, given: Sequence[Tensor | None], wanted: Sequence[bool]) -> list[Tensor | None]:
    """Runs the job again in PyTorch's operations, for second derivatives, batches of gradients and tracers."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases, so that a tensor that is given twice, or made from another one, gets only its own share.
        tensors = [tensor.view_as(tensor) for tensor in job.tensors()]
        results = plain.forward(job.on(tensors))
    pairs = [pair for pair in zip(results, given, strict=True) if pair[0].requires_grad and pair[1] is not None]
    if not pairs:
        return [None] * len(wanted)
    outputs, cotangents = zip(*pairs, strict=True)
    inputs = [tensor for tensor, needed in zip(tensors, wanted, strict=True) if needed]
    found = iter(torch.autograd.grad(outputs, inputs, cotangents, create_graph=create_graph, allow_unused=True))
    return [next(found) if needed else None for needed in wanted]
