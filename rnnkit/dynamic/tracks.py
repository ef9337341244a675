"""Chooses the tracks (pyx/scan.pyx) that check and collect what a step function returns."""

from typing import Any

import numpy as np

from rnnkit._native.scan import Container, Entries, HostEntries, Track
from rnnkit.arrays import Array, Indices
from rnnkit.dynamic import trees
from rnnkit.dynamic.operations import operations_for
from rnnkit.dynamic.order import Order, take_items
from rnnkit.ragged import Ragged, offsets_of


class SubSequences(Track):
    """An output that is a Ragged, with one outermost sequence for each sequence of the batch."""

    def __init__(self, name: str, first: Ragged, positions: Indices) -> None:
        super().__init__(name)
        self.positions, self.operations = positions, operations_for(f"step 0: {name}.data", first.data)
        self.rows = Entries(f"{name}.data", self.operations, first.data, 0, None, True)
        self.lengths: list[list[Indices]] = [[] for _ in first.lod]  # by level, then by step

    def accept(self, value: Any, size: int, step: int) -> None:
        if not isinstance(value, Ragged) or (len(value.lod[0]) - 1, len(value.lod)) != (size, len(self.lengths)):
            self.refuse(trees.describe_ragged(size, len(self.lengths)), value, step)
        self.rows.accept(value.data, int(value.offsets[-1]), step)
        for lengths, offsets in zip(self.lengths, value.lod, strict=True):
            lengths.append(np.diff(offsets))

    def result(self, like: Ragged) -> Ragged:
        lod, rows = take_items([offsets_of(np.concatenate(each)) for each in self.lengths], self.positions.argsort())
        return Ragged(self.operations.take(self.rows.joined(), rows, 0), [*like.lod, *lod])


def output_track(name: str, first: Any, order: Order) -> Track:
    """The track of outputs like the first step's."""
    if (below := trees.children(first)) is not None:
        tracks = {key: output_track(f"{name}[{key!r}]", child, order) for key, child in below.items()}
        return Container(name, first, tracks)
    if first is None:
        return Track(name)
    if isinstance(first, Ragged):
        return SubSequences(name, first, order.items)
    kind = HostEntries if isinstance(first, np.ndarray) else Entries
    return kind(name, operations_for(f"step 0: {name}", first), first, 0, order.items, True)


def state_track(name: str, first: Any, unused: Any, order: Order, axis: int) -> Track:
    """The track of states like the initial one or, where that is None, like the first step's.

    `unused` is the initial state of the sequences that have no steps, and so their final one.
    """
    template = first if unused is None else unused
    if template is None:
        return Track(name)
    if (below := trees.children(template)) is not None:
        firsts, unuseds = trees.children(first) or {}, trees.children(unused) or {}
        tracks = {key: state_track(f"{name}[{key!r}]", firsts.get(key), unuseds.get(key), order, axis) for key in below}
        return Container(name, template, tracks)
    operations, batch = operations_for(f"step 0: {name}", template), order.sizes[0]
    kind = HostEntries if isinstance(template, np.ndarray) else Entries
    track = kind(name, operations, template, state_axis_of(f"step 0: {name}", template, axis), order.sequences, False)
    count = len(order.sequences) - batch
    if count and isinstance(first, operations.array_type):  # any other `first` is about to be refused
        final = operations.zeros(first, track.shape(count)) if unused is None else operations.cast(unused, first)
        track.keep(final, 0, batch)
    return track


def state_axis_of(name: str, array: Array, axis: int) -> int:
    if not -array.ndim <= axis < array.ndim:
        raise ValueError(f"{name}: expected an array with an axis {axis} (state_axis), got shape {tuple(array.shape)}")
    return int(axis % array.ndim)
