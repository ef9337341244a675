"""A layer's call: its arguments checked against the layer, in the form that engines take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rnnkit import arrays
from rnnkit.arrays import Array
from rnnkit.batch import Batch
from rnnkit.network import Config
from rnnkit.ragged import Ragged


class Call(NamedTuple):
    """Arrays are the caller's own: of the right shapes and on a usable device, but of any real dtype and strides."""

    x: Array  # [..., input], with batch.rows rows
    batch: Batch
    state: tuple[Array, ...] | None  # h, and c if the cell has one: each [*state_lead, width]; a default is on the host
    state_lead: tuple[int, ...]  # (layers * directions, batch), or (layers * directions,) without a batch axis
    resets: Array | None  # x's shape without the last axis; non-zero means true
    return_cells: bool
    # For a network without weights: its parameters in state-dict order, on its device and unchecked, read as they
    # are during this call. A recording reads them again.
    weights: Sequence[Array] | None = None
    threads: int | None = None  # the most that the CPU may use, if not rnnkit's own limit


class Result(NamedTuple):
    """In the library, and on the device, of the call's x."""

    y: Array  # [*x.shape[:-1], directions * width of h]
    state: tuple[Array, ...]
    cells: Array | None  # [*x.shape[:-1], directions * hidden]


def sequence_call(config: Config, x: Any, state: Any, lengths: Any, resets: Any, return_cells: bool) -> Call:
    if isinstance(x, Ragged):
        if lengths is not None:
            raise ValueError("lengths: expected None, as x is a Ragged and has its own, got lengths")
        x.check_rows("x.data")
        data = _input(config, x.data, (2,), "Ragged data [rows, {}]")
        return _call(config, data, Batch.ragged(x.offsets, x.lengths), True, state, resets, return_cells, x)
    form = "[batch, steps, {0}]" if config.batch_first else "[steps, batch, {0}]"
    x = _input(config, x, (2, 3), f"shape {form} or [steps, {{0}}]")
    shape, batch_first = (x.shape, config.batch_first) if x.ndim == 3 else ((x.shape[0], 1), False)
    if x.ndim == 2 and lengths is not None and arrays.as_array("lengths", lengths).ndim == 0:
        lengths = arrays.as_array("lengths", lengths)[None]
    # The host has to wait anyway for results that it gets back, and cuDNN reads lengths only there.
    if lengths is not None and arrays.on_gpu(lengths) and arrays.on_gpu(x) and config.backend != "cudnn":
        batch = Batch.padded(shape, batch_first).with_device_lengths(lengths)
    else:
        batch = Batch.padded(shape, batch_first, lengths)
    return _call(config, x, batch, x.ndim == 3, state, resets, return_cells)


def step_call(config: Config, x: Any, state: Any, resets: Any) -> Call:
    if config.reverse or config.directions == 2:
        raise ValueError("step: expected a forward layer, got one that also or only runs in reverse")
    if isinstance(x, Ragged):
        raise TypeError(f"x: expected one step [batch, {config.input_size}], got a Ragged")
    x = _input(config, x, (1, 2), "one step [batch, {0}] or [{0}]")
    batch = Batch("time_major", x.shape[0] if x.ndim == 2 else 1, 1, None)
    return _call(config, x, batch, x.ndim == 2, state, resets, False)


def _input(config: Config, x: Any, ranks: tuple[int, ...], expected: str) -> Array:
    x = arrays.as_real_array("x", x)
    if x.ndim not in ranks or x.shape[-1] != config.input_size:
        raise ValueError(f"x: expected {expected.format(config.input_size)}, got shape {tuple(x.shape)}")
    if config.device == "cpu" and arrays.on_gpu(x):
        raise ValueError('x: expected a host array, as the layer is on the CPU, got one on the GPU; see net.to("cuda")')
    return x


def _call(
    config: Config,
    x: Array,
    batch: Batch,
    batched: bool,
    state: Any,
    resets: Any,
    return_cells: bool,
    ragged: Ragged | None = None,
) -> Call:
    count = config.num_layers * config.directions
    lead = (count, batch.size) if batched else (count,)
    if state is not None:
        state = _state(config, state, lead, arrays.on_gpu(x))
    if resets is not None:
        resets = _resets(config, resets, x, ragged)
    return Call(x, batch, state, lead, resets, return_cells)


def state_parts(config: Config, state: Any) -> list[tuple[str, Any]]:
    """h, and c if the cell has one, each with its name in messages."""
    if len(config.state_widths) == 1:
        return [("state", state)]
    if not isinstance(state, tuple | list) or len(state) != 2 or state[0] is None or state[1] is None:
        raise TypeError(f"state: expected a pair (h, c), got {_describe(state)}")
    return [("state's h", state[0]), ("state's c", state[1])]


def _state(config: Config, state: Any, lead: tuple[int, ...], x_on_gpu: bool) -> tuple[Array, ...]:
    parts = []
    for (name, part), width in zip(state_parts(config, state), config.state_widths, strict=True):
        part = arrays.as_real_array(name, part)
        if part.shape != (*lead, width):
            axes = "[layers * directions, batch, width]" if len(lead) == 2 else "[layers * directions, width]"
            raise ValueError(f"{name}: expected shape {(*lead, width)}, {axes}, got {tuple(part.shape)}")
        if arrays.on_gpu(part) != x_on_gpu:
            expected, given = ("GPU", "host") if x_on_gpu else ("host", "GPU")
            raise ValueError(f"{name}: expected an array on the {expected}, like x, got one on the {given}")
        parts.append(part)
    return tuple(parts)


def _resets(config: Config, resets: Any, x: Array, ragged: Ragged | None) -> Array:
    if isinstance(resets, Ragged):
        if ragged is None or not np.array_equal(resets.offsets, ragged.offsets):
            raise ValueError(f"resets: expected the sequences of x, got {resets!r}")
        resets = resets.data
    resets = arrays.as_real_array("resets", resets)
    if resets.shape != x.shape[:-1]:
        raise ValueError(
            f"resets: expected shape {tuple(x.shape[:-1])}, one for each step of x, got {tuple(resets.shape)}"
        )
    if config.device == "cpu" and arrays.on_gpu(resets):
        raise ValueError("resets: expected a host array, as the layer is on the CPU, got one on the GPU")
    return resets


def _describe(state: Any) -> str:
    if isinstance(state, tuple | list):
        return f"({', '.join(type(part).__name__ for part in state[:4])})"
    return f"one {type(state).__name__}"
