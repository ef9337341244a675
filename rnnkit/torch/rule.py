"""The one rule for which calls rnnkit's engines serve. All others run in PyTorch's own operations."""

import functools
import warnings

import torch
from torch import Tensor
from torch.autograd import forward_ad

import rnnkit
from rnnkit.torch import marks

ORDINARY_TYPES = (Tensor, torch.nn.Parameter)
DTYPES = {"cpu": (torch.float32, torch.float64), "cuda": (torch.float32, torch.float64, torch.float16, torch.bfloat16)}


def transformed() -> bool:
    """Whether torch.func or forward-mode differentiation is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


@marks.constant
def _is_exporting() -> bool:
    """Traced, this would always be true in PyTorch 2.11."""
    return torch.compiler.is_exporting()


def watched() -> bool:
    """Whether something must see every operation: a transform, a tracer, or a dispatch mode. torch.compile need not."""
    if torch.compiler.is_dynamo_compiling():
        return _is_exporting() or transformed()
    return transformed() or torch._C._len_torch_dispatch_stack() > 0 or torch._C._is_tracing()


def are_ordinary(tensors: list[Tensor]) -> bool:
    """Whether the tensors' memory holds their values, and nothing overrides what is done with them."""
    if not all([type(each) in ORDINARY_TYPES for each in tensors]):
        return False
    # A sparse tensor has no storage, nor has one that outlived a transform of torch.func.
    return torch.compiler.is_dynamo_compiling() or all(map(torch._C._has_storage, tensors))


def is_readable(tensor: Tensor) -> bool:
    return (tensor.is_cpu or tensor.is_cuda) and are_ordinary([tensor]) and not watched()


def is_undisturbed() -> bool:
    """Whether this is plain eager mode, in which a call may go straight to the engine."""
    return not (torch.compiler.is_dynamo_compiling() or torch._C._is_any_autocast_enabled() or watched())


@marks.constant
def has_engine(dtype: torch.dtype, device: torch.device) -> bool:
    return _has_engine(dtype, device)


@functools.cache
def _has_engine(dtype: torch.dtype, device: torch.device) -> bool:
    if dtype not in DTYPES.get(device.type, ()):
        return False
    if device.type == "cuda" and not rnnkit.cuda.is_available():  # as on AMD's GPUs, which PyTorch also calls cuda
        warnings.warn(
            f"rnnkit cannot use {device}, so its modules are no faster there; see `python -m rnnkit`", stacklevel=1
        )
        return False
    return True


def engine_serves(tensors: list[Tensor]) -> bool:
    dtype, device = tensors[0].dtype, tensors[0].device
    if watched() or not has_engine(dtype, device):
        return False
    return are_ordinary(tensors) and all([each.dtype is dtype and each.device == device for each in tensors])
