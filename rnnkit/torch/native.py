"""Jobs on rnnkit's engines, outside autograd."""

import functools
import itertools
import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rnnkit import arrays
from rnnkit.batch import Batch
from rnnkit.call import Call, Result
from rnnkit.engine import NO_DROPOUT, Recording, engine_for
from rnnkit.ragged import offsets_of
from rnnkit.torch import rule
from rnnkit.torch.job import Job, Stack, network_of


class _Ticket(np.ndarray[Any, Any]):
    """The memory of a tensor that holds a recording's number. The recording lives as long as that memory.

    Autograd saves such a tensor like any other, so backward and activation checkpointing free the recording.
    """

    recording: Recording


_numbers = itertools.count()
_tickets: weakref.WeakValueDictionary[int, _Ticket] = weakref.WeakValueDictionary()


@functools.lru_cache(maxsize=256)
def engine_of(attributes: tuple[Any, ...], dtype: torch.dtype, device: torch.device) -> Any:
    """The engine for a Stack's attributes, or None. It has no weights, so modules share it, and need keep nothing."""
    if not rule.has_engine(dtype, device):
        return None
    return engine_for(network_of(Stack(*attributes), dtype, device))


def quick(attributes: tuple[Any, ...], x: Tensor, hx: Any, weights: list[Tensor]) -> Any:
    """A module's results, if these unchecked arguments need no conversion and no gradient. Otherwise None."""
    engine = engine_of(attributes, x.dtype, x.device)
    try:
        return engine and engine.quick_call(x, hx, weights, torch.get_num_threads())
    except RuntimeError:  # from a tensor that is not ordinary; asking each one first would cost microseconds
        return None


def repeated(job: Job) -> list[Tensor] | None:
    """As `quick`, for a job without resets or cells whose lengths are those of the GPU's last one."""
    x, (layout, size, lengths, _) = job.x, job.rows
    if (
        not x.is_cuda
        or lengths is None
        or not lengths.is_cpu
        or not (engine := engine_of(job.stack, x.dtype, x.device))
    ):
        return None
    try:
        done = engine.quick_lengths((layout, size, lengths.tolist()), x, tuple(job.state) or None, job.weights)
    except RuntimeError:
        return None
    return None if done is None else [done[0], *done[1]]


def forward(job: Job) -> list[Tensor]:
    return _flat(engine_of(job.stack, job.x.dtype, job.x.device).forward(_call(job)))


def record(job: Job) -> tuple[list[Tensor], Tensor]:
    """The results, and the ticket that `gradients` takes."""
    result, recording = _recorded(job)
    ticket, number = _Ticket(1, np.int64), next(_numbers)
    ticket[0], ticket.recording = number, recording
    _tickets[number] = ticket
    return _flat(result), torch.from_numpy(ticket)


def gradients(job: Job, ticket: Tensor, given: list[Tensor | None], x: bool, weights: bool) -> list[Tensor | None]:
    """Those of `job.tensors`, from those of the results. `x` and `weights` say whether these are wanted."""
    original = _tickets.get(ticket.item())
    # Only a copy of the ticket is left if saved tensors were offloaded.
    recording = _recorded(job)[1] if original is None else original.recording
    parts = len(job.stack.state_widths())
    found = recording(given[0], tuple(given[1 : 1 + parts]), given[-1] if job.return_cells else None, x, weights)
    return [found.x, *found.state[: len(job.state)], *(found.weights or [None] * len(job.weights))]


def _recorded(job: Job) -> tuple[Result, Recording]:
    # The modules drop between layers, with PyTorch's masks.
    return engine_of(job.stack, job.x.dtype, job.x.device).record(_call(job), NO_DROPOUT)


def _flat(result: Result) -> list[Tensor]:
    return [result.y, *result.state] if result.cells is None else [result.y, *result.state, result.cells]


def _call(job: Job) -> Call:
    stack, rows = job.stack, job.rows
    for (key, shape), weight in zip(network_of(stack).shapes.items(), job.weights, strict=True):
        if weight.shape != shape:
            raise RuntimeError(f"{key}: expected shape {shape}, got {tuple(weight.shape)}")
    batch = batch_of(job)
    lead = (stack.num_layers * stack.directions(), rows.size)
    state, threads = tuple(job.state) or None, torch.get_num_threads()
    return Call(job.x, batch, state, lead, rows.resets, job.return_cells, job.weights, threads)


def batch_of(job: Job) -> Batch:
    """Checks the lengths, unless they lie on the GPU beside x."""
    x, (layout, size, lengths, _) = job.x, job.rows
    if layout in ("time_major", "batch_major"):
        if lengths is not None and lengths.is_cuda and x.is_cuda:
            return Batch.padded(x.shape, layout == "batch_major").with_device_lengths(lengths)
        return Batch.padded(x.shape, layout == "batch_major", lengths)
    if layout == "packed":
        batch = Batch.packed(lengths)
    else:
        counts = arrays.as_indices("lengths", lengths)
        batch = Batch.ragged(offsets_of(counts), counts)
    if (batch.size, batch.rows) != (size, x.shape[0]):
        raise ValueError(f"input: expected {batch.size} sequences in {batch.rows} rows, got {size} in {len(x)}")
    return batch
