"""The engines as operators of torch.library, for torch.compile. Their arguments start with a Job's."""

import ast
import functools
from typing import Any

import torch
from torch import Tensor

from rnnkit.torch import autograd, native
from rnnkit.torch.job import Job, Rows, Stack

JOB = (
    "str stack, str layout, SymInt size, Tensor? lengths, Tensor? resets, bool return_cells, "
    "Tensor x, Tensor[] state, Tensor[] weights"
)
# A replayed CUDA graph would keep the lengths and the ticket of its capture.
_operator = functools.partial(torch.library.custom_op, mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))


def run(job: Job, record: bool) -> list[Tensor]:
    results: list[Tensor] = torch.ops.rnnkit.forward(*_arguments(job), record)
    return results[:-1] if record else results


def _arguments(job: Job) -> tuple[Any, ...]:
    return (f"{tuple(job.stack)}", *job.rows, job.return_cells, job.x, job.state, job.weights)


def _job(arguments: tuple[Any, ...]) -> Job:
    return Job(_parsed(arguments[0]), Rows(*arguments[1:5]), *arguments[5:9])


@functools.lru_cache(maxsize=256)
def _parsed(stack: str) -> Stack:
    return Stack(*ast.literal_eval(stack))


@_operator("rnnkit::forward", schema=f"({JOB}, bool record) -> Tensor[]")
def forward(*arguments: Any) -> list[Tensor]:
    """The job's results and, with `record`, a ticket."""
    if not arguments[-1]:
        return native.forward(_job(arguments))
    results, ticket = native.record(_job(arguments))
    return [*results, ticket]


@forward.register_fake
def _forward_shapes(*arguments: Any) -> list[Tensor]:
    stack, rows, return_cells, x, _, _ = _job(arguments)
    y, *cells = (x.new_empty((*x.shape[:-1], stack.directions() * width)) for width in stack.state_widths())
    state = [x.new_empty((stack.num_layers * stack.directions(), rows.size, width)) for width in stack.state_widths()]
    ticket = [torch.empty(1, dtype=torch.int64, device="cpu")]
    return [y, *state, *cells * return_cells, *ticket * arguments[-1]]


@_operator("rnnkit::backward", schema=f"({JOB}, Tensor ticket, Tensor?[] given, bool dx, bool dweights) -> Tensor[]")
def backward(*arguments: Any) -> list[Tensor]:
    """The gradients of x if wanted, of the state, and of the weights if wanted."""
    return [each for each in native.gradients(_job(arguments), *arguments[-4:]) if each is not None]


@backward.register_fake
def _backward_shapes(*arguments: Any) -> list[Tensor]:
    job, (x, weights) = _job(arguments), arguments[-2:]
    return [each.new_empty(each.shape) for each in (*[job.x] * x, *job.state, *job.weights * weights)]


def _gradients(job: Job, ticket: Tensor, given: list[Tensor | None], x: bool, weights: bool) -> list[Tensor | None]:
    found = torch.ops.rnnkit.backward(*_arguments(job), ticket, given, x, weights)
    return [*[None] * (not x), *found, *[None] * (0 if weights else len(job.weights))]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    job = _job(inputs)
    ctx.wanted = [tensor.requires_grad for tensor in job.tensors()]
    autograd.save(ctx, job, output[-1])


def _differentiate(context: Any, given: list[Tensor | None]) -> tuple[Any, ...]:
    x, *rest = autograd.backward(context, given[:-1], context.wanted, _gradients)
    parts = context.form[-1]
    return (*[None] * 6, x, rest[:parts], rest[parts:], None)


forward.register_autograd(_differentiate, setup_context=_save)
