"""A module's forward: autocast, dropout, and the choice of what runs the layers."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy
from torch.nn import Parameter, functional
from torch.nn.utils.rnn import PackedSequence

from rnnkit.ragged import Ragged
from rnnkit.torch import arguments, autograd, library, marks, native, plain, rule
from rnnkit.torch.job import Job, Rows, Stack


def stack_of(module: Any) -> Stack:
    return Stack(*_attributes(module))


def _attributes(module: Any) -> tuple[Any, ...]:
    """Read at every call, since users change attributes such as batch_first."""
    sizes = module.mode, module.input_size, module.hidden_size, module.num_layers
    return *sizes, module.bias, module.batch_first, module.bidirectional, module.proj_size, module.rnnkit_options


def live_weights(module: Any) -> list[Tensor]:
    """As they are now. One that is not a parameter is parametrized, or was set by a hook."""
    parameters = module._parameters
    names = module._names_with_peepholes or module._flat_weights_names
    return [parameters[name] if name in parameters else getattr(module, name) for name in names]


@marks.inline_only
def forward(module: Any, input: Any, hx: Any, lengths: Any, resets: Any, return_cells: bool) -> Any:
    if isinstance(input, Proxy):  # torch.fx stops at a module only if its class is of torch.nn
        given = (module, input, hx, lengths, resets, return_cells)
        return input.tracer.create_proxy("call_method", "forward", given, {})
    weights, dropout = live_weights(module), module.dropout if module.training and module.num_layers > 1 else 0.0
    training = dropout or (torch.is_grad_enabled() and type(weights[0]) is Parameter and weights[0].requires_grad)
    no_extras = resets is None and not return_cells
    infers = no_extras and not training and rule.is_undisturbed()
    if infers and lengths is None and type(input) is Tensor:
        results = native.quick(_attributes(module), input, hx, weights)
        if results is not None:
            return results
    stack = stack_of(module)
    in_torch = no_extras and lengths is None and stack.is_standard() and not isinstance(input, Ragged)
    try:
        job = arguments.job_of(stack, weights, input, hx, lengths, resets, bool(return_cells))
    except arguments.Refusal as refusal:
        message = str(refusal)
    else:
        if infers and (results := native.repeated(job)) is not None:
            return arguments.public_results(job, input, results)
        dtype = arguments.autocast_dtype(job.x)
        if dtype is not None:  # the CPU's engine has no 16-bit types, and is the more accurate for it
            job = job.on([each.to(torch.float32 if job.x.is_cpu else dtype) for each in job.tensors()])
        served = rule.engine_serves(job.tensors())
        if not served and in_torch and not rule.transformed():  # PyTorch's kernels lack rules for its transforms
            return module._namesake.forward(module, input, hx)
        results = _with_dropout(job, served, dropout) if dropout else _run(job, served)
        return arguments.public_results(job, input, results if dtype is None else [each.to(dtype) for each in results])
    return _refuse(module, input, hx, in_torch, message)


def _refuse(module: Any, input: Any, hx: Any, in_torch: bool, message: str) -> Any:
    """Raises torch.nn's own error where it has one."""
    if isinstance(input, PackedSequence) and hx is not None:  # for which nn.LSTM leaves this check out
        module._update_flat_weights()
        module.check_forward_args(input.data, hx, input.batch_sizes)
    if isinstance(input, Tensor | PackedSequence):
        results = module._namesake.forward(module, input, hx)
        if in_torch:
            return results
    raise (ValueError if isinstance(input, Tensor | PackedSequence | Ragged) else TypeError)(message)


def _run(job: Job, served: bool) -> list[Tensor]:
    compiling = torch.compiler.is_dynamo_compiling()
    if not served:
        if job.rows.lengths is not None and not compiling and rule.is_readable(job.rows.lengths):
            native.batch_of(job)  # for its checks
        return plain.forward(job)
    tensors = job.tensors()
    record = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    if compiling:
        return library.run(job, record)
    return list(autograd.recorded(job, *tensors)) if record else native.forward(job)


def _with_dropout(job: Job, served: bool, probability: float) -> list[Tensor]:
    """One layer at a time, and time-major as in torch.nn, so that a seed gives the very masks that it gives there."""
    stack, rows, x = job.stack, job.rows, job.x
    swapped = rows.layout == "batch_major"
    if swapped:
        x = x.transpose(0, 1)
        rows = Rows("time_major", rows.size, rows.lengths, None if rows.resets is None else rows.resets.T)
    states, finals = [part.split(stack.directions()) for part in job.state], []
    count = len(job.weights) // stack.num_layers
    for index in range(stack.num_layers):
        state, weights = [part[index] for part in states], job.weights[index * count : (index + 1) * count]
        cells_wanted = job.return_cells and index == stack.num_layers - 1
        x = functional.dropout(x, probability) if index else x
        x, *rest = _run(Job(stack.layer(index), rows, cells_wanted, x, state, weights), served)
        finals.append(rest[: len(stack.state_widths())])
    y, *cells = [each.transpose(0, 1).contiguous() if swapped else each for each in (x, *rest[len(finals[0]) :])]
    return [y, *[torch.cat(parts) for parts in zip(*finals, strict=True)], *cells]
