"""Between ragged and padded data."""

import math
from typing import Any

import numpy as np

from rnnkit import arrays, checks, dynamo
from rnnkit.arrays import Array
from rnnkit.batch import Batch
from rnnkit.cpu import padding as cpu_padding
from rnnkit.ragged import Ragged, offsets_of


@dynamo.between_graphs
def pad(
    x: Ragged,
    batch_first: bool = False,
    value: Any = 0,
    length: int | None = None,
    level: int = -1,
    norm_by_times: bool = False,
) -> Array:
    """x's sequences as an array [length, batch, ...], or [batch, length, ...] with `batch_first`.

    `value`, a scalar or one step, fills the rest; `length` defaults to the longest sequence's. `level` says
    which level of nested offsets delimits the sequences. `norm_by_times` divides each sequence by its length.
    On PyTorch's tensors this is differentiable, as is `unpad`.
    """
    if not isinstance(x, Ragged):
        raise TypeError(f"x: expected a Ragged, got {type(x).__name__}")
    x.check_rows("x.data")
    _check_data("x", x.data, norm_by_times)
    offsets = x.row_offsets(level)
    lengths = np.diff(offsets)
    longest = int(lengths.max(initial=0))
    steps = longest if length is None else checks.integer("length", length, 0)
    if steps < longest:
        raise ValueError(f"length: expected at least {longest}, the longest sequence's, got {steps}")
    batch = Batch(
        "batch_major" if checks.flag("batch_first", batch_first) else "time_major", len(lengths), steps, lengths
    )
    if arrays.is_torch(x.data) and arrays.is_torch(value) and value.requires_grad:
        from rnnkit.torch import padding as torch_padding

        return torch_padding.pad(x.data, offsets, batch, value.reshape(_fill_shape(value, x.data)), bool(norm_by_times))
    return _device_padding(x.data).pad(x.data, offsets, batch, _fill(value, x.data), bool(norm_by_times))


@dynamo.between_graphs
def unpad(padded: Any, lengths: Any, batch_first: bool = False, norm_by_times: bool = False) -> Ragged:
    """The first `lengths[s]` steps of each sequence of `padded` [length, batch, ...], copied end to end.

    `norm_by_times` divides each sequence by its length here too, which makes this `pad`'s adjoint, not its inverse.
    """
    padded = arrays.as_array("padded", padded)
    _check_data("padded", padded, norm_by_times)
    if padded.ndim < 2:
        form = "[batch, length, ...]" if batch_first else "[length, batch, ...]"
        raise ValueError(f"padded: expected shape {form}, got {tuple(padded.shape)}")
    if lengths is None:
        raise TypeError("lengths: expected one integer for each sequence, got None")
    batch = Batch.padded(padded.shape, checks.flag("batch_first", batch_first), lengths)
    offsets = offsets_of(batch.all_lengths)
    return Ragged(_device_padding(padded).unpad(padded, offsets, batch, bool(norm_by_times)), offsets)


def _device_padding(array: Array) -> Any:
    if arrays.is_torch(array):
        from rnnkit.torch import padding as torch_padding

        if torch_padding.is_needed(array):
            return torch_padding
    if not arrays.on_gpu(array):
        return cpu_padding
    from rnnkit.cuda import padding as cuda_padding

    return cuda_padding


def _check_data(name: str, data: Array, norm_by_times: bool) -> None:
    kind = arrays.dtype_kind(data)
    if kind not in "fiubc":
        raise TypeError(f"{name}: expected numbers, got dtype {data.dtype}")
    if checks.flag("norm_by_times", norm_by_times) and kind != "f":
        raise TypeError(f"{name}: expected floating-point data for norm_by_times, got dtype {data.dtype}")


def _fill_shape(fill: Array, data: Array) -> tuple[int, ...]:
    shape, step = tuple(fill.shape), tuple(data.shape[1:])
    if math.prod(shape) == 1 and len(shape) <= max(1, len(step)):
        return ()
    if shape != step:
        raise ValueError(f"value: expected a scalar or one step of shape {step}, got shape {shape}")
    return step


def _fill(value: Any, data: Array) -> np.ndarray[Any, Any]:
    """The pad value on the host: a scalar or one step, which data's dtype can hold."""
    fill = arrays.to_numpy(arrays.as_array("value", value))
    fill = fill.reshape(_fill_shape(fill, data))
    kind = arrays.dtype_kind(data)
    if arrays.dtype_kind(fill) not in ("fiubc" if kind == "c" else "fiub"):
        raise TypeError(f"value: expected numbers that {data.dtype} can hold, got {value!r}")
    with np.errstate(invalid="ignore", over="ignore"):
        held = fill.astype(str(data.dtype).removeprefix("torch.").replace("bfloat16", "float32"))
    # Floating-point data may round the value, but not to infinity.
    if not (np.array_equal(held, fill) if kind in "iub" else np.array_equal(np.isfinite(held), np.isfinite(fill))):
        raise ValueError(f"value: expected numbers that {data.dtype} can hold, got {value!r}")
    return fill
