"""Time-step order: all first items of the sequences, longest sequence first, then all second items, and so on.

An item is a row, or at an outer level of nested offsets a whole sub-sequence.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rnnkit._native.scan import time_steps
from rnnkit.arrays import Indices
from rnnkit.ragged import offsets_of


class Order(NamedTuple):
    sequences: Indices  # the caller's index of each sequence, longest first
    sizes: list[int]  # the batch of each step, which is a prefix of `sequences`
    items: Indices  # the caller's index of each item


def time_step_order(offsets: Indices, reverse: bool) -> Order:
    """Without any items there is still one step, of an empty batch, which shows what the outputs look like."""
    sequences = (offsets[:-1] - offsets[1:]).argsort(kind="stable")
    return Order(sequences, *time_steps(offsets, sequences, reverse))


def take_items(lod: Sequence[Indices], items: Indices) -> tuple[list[Indices], Indices]:
    """The offsets of the chosen outermost sequences of `lod`, put end to end, and the rows that they hold."""
    taken = []
    for offsets in lod:
        lengths = offsets[items + 1] - offsets[items]
        taken.append(offsets_of(lengths))
        items = (offsets[items] - taken[-1][:-1]).repeat(lengths) + np.arange(taken[-1][-1])
    return taken, items


def slice_items(lod: Sequence[Indices], start: int, stop: int) -> list[Indices]:
    """The offsets of the outermost sequences from `start` to `stop`, on their own."""
    sliced = []
    for offsets in lod:
        sliced.append(offsets[start : stop + 1] - offsets[start])
        start, stop = offsets[start], offsets[stop]
    return sliced
