"""scan: its arguments checked, sorted and cut into steps."""

import itertools
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rnnkit import arrays, checks, dynamo
from rnnkit._native.scan import Track, loop
from rnnkit.dynamic import tracks, trees
from rnnkit.dynamic.operations import operations_for
from rnnkit.dynamic.order import Order, slice_items, take_items, time_step_order
from rnnkit.ragged import Ragged


@dynamo.between_graphs
def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    inputs: Any,
    state: Any = None,
    reverse: bool = False,
    level: int = -1,
    state_axis: int = 0,
) -> tuple[Any, Any]:
    """Run `step(x_t, state) -> (output, state)` along ragged inputs, and return (outputs, final state).

    Step t gets row t of every sequence that has one, longest sequence first, and those sequences' state. `inputs` is
    a Ragged, or a tuple or dict of them with equal offsets; states and outputs are arrays, or tuples or dicts of them.
    The state has one entry for each sequence along `state_axis`, in the caller's order. Outputs come back as Ragged.
    At an outer `level` of nested offsets x_t is a Ragged of sub-sequences, and the output has a row for each, or is
    a Ragged too.
    """
    if not callable(step):
        raise TypeError(f"step: expected a function (x_t, state) -> (output, state), got {type(step).__name__}")
    like = _shared_offsets(inputs)
    depth, axis = len(like.lod), checks.integer("state_axis", state_axis)
    level = checks.integer("level", level, -depth, depth - 1) % depth
    order = time_step_order(like.lod[level], checks.flag("reverse", reverse))
    if level < depth - 1:
        like = Ragged(order.items, like.lod[: level + 1])
    state, unused = _initial_state("state", state, order, axis)

    def make_tracks(output: Any, state: Any) -> tuple[Track, Track]:
        return tracks.output_track("output", output, order), tracks.state_track("state", state, unused, order, axis)

    outputs, states = loop(step, _steps("inputs", inputs, order, level), state, order.sizes, make_tracks)
    return outputs.result(like), states.result(like)


def _shared_offsets(inputs: Any) -> Ragged:
    """The first input, if all have its offsets."""
    named = trees.leaves("inputs", inputs)
    if not named:
        raise ValueError("inputs: expected at least one Ragged, got none")
    first_name, first = next(iter(named.items()))
    for name, each in named.items():
        if not isinstance(each, Ragged):
            raise TypeError(f"{name}: expected a Ragged, got {trees.describe(each)}; see Ragged.from_lengths")
        each.check_rows(f"{name}.data")
        if each.lod is not first.lod and (difference := _difference(first, each)):
            raise ValueError(f"{name}: expected the offsets of {first_name}, with {difference}")
    assert isinstance(first, Ragged)
    return first


def _difference(first: Ragged, other: Ragged) -> str | None:
    if len(first.lod) != len(other.lod):
        return f"{len(first.lod)} levels, got {len(other.lod)}"
    for level, (wanted, given) in enumerate(zip(first.lod, other.lod, strict=True)):
        where = f" at level {level}" if len(first.lod) > 1 else ""
        if len(wanted) != len(given):
            return f"{len(wanted) - 1} sequences{where}, got {len(given) - 1}"
        if (wanted != given).any():
            at = int((wanted != given).argmax()) - 1
            return f"length {np.diff(wanted)[at]} for sequence {at}{where}, got {np.diff(given)[at]}"
    return None


def _initial_state(name: str, state: Any, order: Order, axis: int) -> tuple[Any, Any]:
    """Copies of the state of the first step's batch, and of that of the sequences without steps."""
    if state is None:
        return None, None
    if type(state) is list and all(isinstance(each, numbers.Number) for each in trees.leaves(name, state).values()):
        state = arrays.as_array(name, state)
    if (below := trees.children(state)) is not None:
        pairs = [_initial_state(f"{name}[{key!r}]", child, order, axis) for key, child in below.items()]
        build = trees.builder(state)
        return build([used for used, _ in pairs]), build([unused for _, unused in pairs])
    operations, axis = operations_for(name, state), tracks.state_axis_of(name, state, axis)
    sequences, batch = order.sequences, order.sizes[0]
    if state.shape[axis] != len(sequences):
        raise ValueError(
            f"{name}: expected {len(sequences)} entries along axis {axis} (state_axis), one for each sequence, "
            f"got shape {tuple(state.shape)}"
        )
    return operations.take(state, sequences[:batch], axis), operations.take(state, sequences[batch:], axis)


def _steps(name: str, inputs: Any, order: Order, level: int) -> Iterable[Any]:
    """Each step's part of the inputs."""
    if (below := trees.children(inputs)) is not None:
        if not below:
            return itertools.repeat(inputs, len(order.sizes))
        each = [_steps(f"{name}[{key!r}]", child, order, level) for key, child in below.items()]
        return map(trees.builder(inputs), zip(*each, strict=True))
    operations = operations_for(f"{name}.data", inputs.data)
    lod, rows = take_items(inputs.lod[level + 1 :], order.items)
    if not lod:
        return operations.take_parts(inputs.data, rows, order.sizes)
    bounds = itertools.pairwise(itertools.accumulate(order.sizes, initial=0))
    lods = [slice_items(lod, start, stop) for start, stop in bounds]
    return map(Ragged, operations.take_parts(inputs.data, rows, [int(each[-1][-1]) for each in lods]), lods)
