"""pad and unpad in PyTorch's own operations, for tensors that need gradients or that rnnkit cannot read."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rnnkit.arrays import Indices
from rnnkit.batch import Batch
from rnnkit.torch import rule


def is_needed(tensor: Tensor) -> bool:
    return (tensor.requires_grad and torch.is_grad_enabled()) or not rule.is_readable(tensor)


def pad(data: Tensor, offsets: Indices, batch: Batch, fill: Any, norm_by_times: bool) -> Tensor:
    """As rnnkit.cpu.padding.pad. fill may also be a tensor, which then gets a gradient too."""
    fill = fill if isinstance(fill, Tensor) else torch.tensor(fill.tolist(), dtype=data.dtype, device="cpu")
    step = data.shape[1:]
    filled = fill.to(data).expand(batch.rows, *step)
    padded = filled.index_copy(0, _rows(offsets, batch, data), _divided(data, batch) if norm_by_times else data)
    lead = (batch.steps, batch.size) if batch.layout == "time_major" else (batch.size, batch.steps)
    return padded.reshape(*lead, *step)


def unpad(padded: Tensor, offsets: Indices, batch: Batch, norm_by_times: bool) -> Tensor:
    data = padded.flatten(0, 1).index_select(0, _rows(offsets, batch, padded))
    return _divided(data, batch) if norm_by_times else data


def _rows(offsets: Indices, batch: Batch, like: Tensor) -> Tensor:
    """The padded row of each ragged row."""
    stride = batch.step_stride
    return _beside(
        like, np.repeat(batch.starts - offsets[:-1] * stride, batch.all_lengths) + np.arange(offsets[-1]) * stride
    )


def _divided(data: Tensor, batch: Batch) -> Tensor:
    divisors = _beside(data, np.repeat(batch.all_lengths, batch.all_lengths).reshape(-1, *[1] * (data.ndim - 1)))
    return (data / divisors.to(torch.promote_types(data.dtype, torch.float32))).to(data.dtype)


def _beside(like: Tensor, indices: Indices) -> Tensor:
    return torch.from_numpy(indices).to(like.device, non_blocking=True)
