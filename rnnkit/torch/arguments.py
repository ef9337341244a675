"""A module's arguments checked and made a Job, and its results put in the input's form."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from rnnkit import arrays
from rnnkit.ragged import Ragged
from rnnkit.torch.job import Job, Rows, Stack


class Refusal(Exception):
    """Input or state that torch.nn refuses too, in words of its own."""


def job_of(stack: Stack, weights: list[Tensor], input: Any, hx: Any, lengths: Any, resets: Any, cells: bool) -> Job:
    if cells and stack.mode != "LSTM":
        raise ValueError("return_cells: expected False, as only an LSTM has a cell state, got True")
    if isinstance(input, Tensor):
        return _padded(stack, weights, input, hx, lengths, resets, cells)
    if not isinstance(input, PackedSequence | Ragged):
        raise Refusal(f"input: expected a tensor, a PackedSequence or a Ragged, got {type(input).__name__}")
    if lengths is not None:
        raise ValueError(f"lengths: expected None, as a {type(input).__name__} has its own, got lengths")
    x = input.data
    if not isinstance(x, Tensor):
        raise TypeError(f"input: expected a {type(input).__name__} of a tensor, got one of {type(x).__name__}")
    _check_input(stack, weights, x, (2,))
    resets = _resets(_data_of_resets(input, resets), x)
    if isinstance(input, Ragged):
        lengths = torch.from_numpy(input.lengths.copy())
        rows = Rows("ragged", lengths.shape[0], lengths, resets)
        return Job(stack, rows, cells, x, _state(stack, hx, x, (rows.size,)), weights)
    order = input.sorted_indices
    rows = Rows("packed", int(input.batch_sizes[0]) if order is None else order.shape[0], input.batch_sizes, resets)
    state = _state(stack, hx, x, (rows.size,))
    return Job(stack, rows, cells, x, _in_order(state, order), weights)


def public_results(job: Job, input: Any, results: list[Tensor]) -> tuple[Any, ...]:
    """(y, state), or (y, state, cells)."""
    parts = len(job.stack.state_widths())
    state, steps = results[1 : 1 + parts], [results[0], *results[1 + parts :]]
    if isinstance(input, PackedSequence):
        state = _in_order(state, input.unsorted_indices)
        steps = [PackedSequence(each, *input[1:]) for each in steps]
    elif isinstance(input, Ragged):
        steps = [input.with_data(each) for each in steps]
    elif input.ndim == 2:
        state, steps = [part.squeeze(1) for part in state], [each.squeeze(1) for each in steps]
    return steps[0], tuple(state) if parts == 2 else state[0], *steps[1:]


def _padded(stack: Stack, weights: list[Tensor], x: Tensor, hx: Any, lengths: Any, resets: Any, cells: bool) -> Job:
    _check_input(stack, weights, x, (2, 3))
    resets = _resets(resets, x)
    if x.ndim == 3:
        size = x.shape[0 if stack.batch_first else 1]
        rows = Rows("batch_major" if stack.batch_first else "time_major", size, _lengths(lengths, size), resets)
        return Job(stack, rows, cells, x, _state(stack, hx, x, (size,)), weights)
    if lengths is not None and not isinstance(lengths, list | tuple) and getattr(lengths, "ndim", 0) == 0:
        lengths = lengths[None] if isinstance(lengths, Tensor) else [lengths]
    rows = Rows("time_major", 1, _lengths(lengths, 1), None if resets is None else resets.unsqueeze(1))
    return Job(stack, rows, cells, x.unsqueeze(1), [part.unsqueeze(1) for part in _state(stack, hx, x, ())], weights)


def _check_input(stack: Stack, weights: list[Tensor], x: Tensor, ranks: tuple[int, ...]) -> None:
    if x.ndim not in ranks or x.shape[-1] != stack.input_size:
        axes = " or ".join(map(str, ranks))
        raise Refusal(f"input: expected {axes} axes, the last of {stack.input_size}, got shape {tuple(x.shape)}")
    _check_like("input", x, "the weights", weights[0])


def _check_like(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    if tensor.device != other.device:
        raise Refusal(f"{name}: expected a tensor on {other.device}, like {other_name}, got one on {tensor.device}")
    if tensor.dtype is not other.dtype and not (autocast_dtype(tensor) and autocast_dtype(other)):
        raise Refusal(f"{name}: expected dtype {other.dtype}, like {other_name}, got {tensor.dtype}")


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """What autocast would now make of the tensor, or None if it would leave it alone."""
    if not torch._C._is_any_autocast_enabled() or not tensor.is_floating_point() or tensor.dtype is torch.float64:
        return None
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if device != "meta" and torch.is_autocast_enabled(device) else None


def _state(stack: Stack, hx: Any, x: Tensor, batch: tuple[int, ...]) -> list[Tensor]:
    if hx is None:
        return []
    if stack.mode == "LSTM" and not (isinstance(hx, tuple | list) and len(hx) == 2):
        raise Refusal(f"hx: expected a pair (h, c), got {type(hx).__name__}")
    names, parts = (("hx[0]", "hx[1]"), list(hx)) if stack.mode == "LSTM" else (("hx",), [hx])
    for name, part, width in zip(names, parts, stack.state_widths(), strict=True):
        if not isinstance(part, Tensor):
            raise Refusal(f"{name}: expected a tensor, got {type(part).__name__}")
        shape = (stack.num_layers * stack.directions(), *batch, width)
        if part.shape != shape:
            raise Refusal(f"{name}: expected shape {shape}, got {tuple(part.shape)}")
        _check_like(name, part, "the input", x)
    return parts


def _in_order(state: list[Tensor], order: Tensor | None) -> list[Tensor]:
    return state if order is None else [part.index_select(1, order) for part in state]


def _lengths(lengths: Any, size: int) -> Tensor | None:
    """Their values are checked when the job runs: a tracer cannot read them."""
    if lengths is None:
        return None
    if not isinstance(lengths, Tensor):
        checked = lengths if torch.compiler.is_dynamo_compiling() else arrays.as_indices("lengths", lengths).copy()
        lengths = torch.as_tensor(checked, device="cpu")
    if lengths.dtype is torch.bool or lengths.is_complex():
        raise TypeError(f"lengths: expected integers, got dtype {lengths.dtype}")
    if lengths.shape != (size,):
        raise ValueError(f"lengths: expected {size}, one for each sequence, got shape {tuple(lengths.shape)}")
    return lengths.detach() if lengths.requires_grad else lengths


def _data_of_resets(input: Any, resets: Any) -> Any:
    if not isinstance(resets, PackedSequence | Ragged):
        return resets
    if not isinstance(resets, type(input)) or _sequences(resets) != _sequences(input):
        raise ValueError(
            f"resets: expected the form and the sequences of the input, got another {type(resets).__name__}"
        )
    return resets.data


def _sequences(value: Any) -> list[Any]:
    described = [value.offsets] if isinstance(value, Ragged) else [value.batch_sizes, value.sorted_indices]
    return [None if each is None else each.tolist() for each in described]


def _resets(resets: Any, x: Tensor) -> Tensor | None:
    if resets is None:
        return None
    if not isinstance(resets, Tensor):
        resets = torch.from_numpy(arrays.to_numpy(arrays.as_real_array("resets", resets)) != 0)
    if resets.shape != x.shape[:-1]:
        shape = tuple(x.shape[:-1])
        raise ValueError(f"resets: expected shape {shape}, one for each step of the input, got {tuple(resets.shape)}")
    return resets.to(resets.device if resets.is_cpu else x.device, torch.bool)  # the GPU's engine uploads them itself
