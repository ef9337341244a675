"""An estimate, in cycles, of a call's time under each of many divisions at once.

What matters is the order of the estimates. The rates were fitted to timings of a Xeon with 2 and with 16 cores,
and checked on two cores of a Zen 5.
"""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnkit.cpu.division import Product

type Values = NDArray[Any]  # one for each candidate

_SC_LEVEL2_CACHE_SIZE, _SC_LEVEL3_CACHE_SIZE = 191, 194


@dataclass(frozen=True)
class Rates:
    cache: float = max(os.sysconf(_SC_LEVEL2_CACHE_SIZE), 0) or 2**20  # bytes of L2 cache in a core
    far_cache: float = (max(os.sysconf(_SC_LEVEL3_CACHE_SIZE), 0) or 2**25) / 2  # and of L3 that one can count on
    clock: float = 3e9  # cycles a second
    usable: float = 0.7  # the share of it that weights can keep
    near: float = 34  # bytes a cycle from that cache
    far: float = 11  # and from beyond it
    shared: float = 1.3  # and from other cores
    vector: float = 0.56  # cycles for a vector of multiply-adds
    tile: float = 0.25  # cycles for one weight and 16 rows on the tile unit
    tile_column: float = 3.6  # and to start and store one column of them
    tile_start: float = 3500  # cycles to set it up
    convert: float = 0.9  # cycles to split one number for that unit
    pack: float = 3  # cycles to pack a vector of weights
    lane_sum: float = 1.2  # cycles to add up the lanes of a dot product
    scattered: float = 1.2  # the time of weights read in place over that of one packed stream
    gate: float = 35  # cycles for a vector of one gate
    stage: float = 400  # cycles for a stage, whatever its size
    barrier: float = 900  # cycles for a barrier
    barrier_member: float = 250  # and for each member
    start: float = 5600  # cycles to start and join a parallel region
    start_thread: float = 1500  # and for each thread


class Work(NamedTuple):
    """What a network computes for one row."""

    layers: int
    directions: int
    stages: int
    element_size: int
    lanes: int
    grains: int  # the most shares into which a layer's units can be split
    columns: int  # gates times units, in whole vectors
    state_width: int
    recurrent_weights: int
    input_widths: tuple[int, int]  # of the first layer, and of the others
    is_live: bool  # each call brings its own weights, which are not packed


class Candidates(NamedTuple):
    slots: Values  # groups that run at once
    spread: Values  # directions or layers of one group that run at once
    relay: Values  # teams that take a task's chunks in turn
    team_size: Values
    input_product: Values
    recurrent_product: Values
    chunk_rows: Values

    @property
    def threads(self) -> Values:
        return np.asarray(self.slots * self.spread * self.relay * self.team_size)


class Estimate(NamedTuple):
    cycles: Values
    groups: Values
    step_cost: Values  # of a step with no rows, in rows
    streams: Values
    from_memory: Values


def estimate(
    work: Work, options: Candidates, sequences: int, longest: float, rows: float, group_limit: int, rates: Rates
) -> Estimate:
    slots, spread, relay, team_size, input_product, recurrent_product, chunk_rows = options
    groups = np.minimum(slots * np.ceil(sequences / group_limit / slots), sequences)
    mean = rows / sequences
    steps = mean + (longest - mean) / groups  # of the average group
    width = np.ceil(sequences / groups) if longest == mean else np.maximum(rows / groups / steps, 1)
    chunk_steps = np.minimum(np.maximum(chunk_rows // width, 1), steps)
    share = np.ceil(work.grains / team_size) / work.grains
    threads = options.threads
    columns, in_team = work.columns * share, team_size > 1

    def product(weights: Values, depth: Any, count: Values, kind: Values, spare: float) -> tuple[Values, Values]:
        """The cycles that `count` rows take, and the bytes of weights that they read."""
        tiles = kind == Product.TILE
        size = weights * np.where(tiles, 6, work.element_size)
        strips = np.ceil((count + spare) / 16)
        on_tiles = strips * (weights * rates.tile + columns * rates.tile_column) + count * depth * rates.convert
        unpacked = np.minimum(weights * (rates.pack / work.lanes), count * columns * rates.lane_sum)
        cycles = np.maximum(np.where(tiles, on_tiles, weights * count * (rates.vector / work.lanes)), size / rates.near)
        return cycles + (kind == Product.IN_PLACE) * unpacked, size

    # The rows of a shrinking batch seldom fill whole tiles.
    recurrent, recurrent_size = product(
        work.recurrent_weights * share, work.state_width, width, recurrent_product, 0 if longest == mean else 4
    )
    room = rates.cache * rates.usable
    recurrent = _overlapped(recurrent, np.maximum(recurrent_size - room, 0) / rates.far)
    recurrent = np.where(recurrent_product == Product.IN_PLACE, recurrent * rates.scattered, recurrent)
    exchange = (
        rates.barrier + rates.barrier_member * team_size + width * work.state_width * (work.element_size / rates.shared)
    )
    fixed = work.stages * (rates.stage + in_team * exchange)
    per_row = columns * (rates.gate / work.lanes)
    step = recurrent + fixed + width * per_row

    depth = np.array(work.input_widths)[:, None]  # from here on, a row for the first layer and one for the others
    chunk = chunk_steps * width
    chunk_time, input_size = product(columns * depth, depth, chunk, input_product, 0)
    products_size = chunk * columns * work.element_size * ((chunk_steps > 1) | in_team)
    size = input_size + recurrent_size
    evicted = np.clip((size + products_size + chunk * depth * work.element_size) / room - 1, 0, 1)
    chunk_time = _overlapped(
        chunk_time, evicted * (input_size + np.minimum(recurrent_size, room) + products_size) / rates.far
    )
    chunk_time += rates.stage
    # A thread that runs more passes than its cache holds finds their weights gone at each task.
    held = (size[0] + (work.layers - 1) * size[1]) * work.directions / spread
    cold = np.clip(held / room - 1, 0, 1) * (1 - evicted) * np.minimum(size, room) / rates.far
    # In a relay, each team makes its next chunk's input products while the others run their steps.
    chunks = np.ceil(steps / chunk_steps)
    turn = steps / chunks * step + 2 * exchange + evicted * np.minimum(recurrent_size, room) / rates.far
    rounds = np.ceil(chunks / relay) * (chunk_time + turn) + (chunks - 1) % relay * turn
    relayed = np.maximum(chunk_time + chunks * turn, rounds)
    task = np.where(relay > 1, relayed, steps * (step + chunk_time / chunk_steps)) + cold
    if work.is_live:
        packed = input_size * (input_product != Product.IN_PLACE) + recurrent_size * (
            recurrent_product != Product.IN_PLACE
        )
        task += packed * (rates.pack / work.lanes / work.element_size + np.where(packed > room, 2, 1) / rates.far)

    def through_layers(each: Values) -> Any:
        if work.directions == 2:
            return (each[0] + (work.layers - 1) * each[1]) * 2 / spread
        first_wave = np.where(spread > 1, np.maximum(each[0], each[1]), each[0])
        # Each layer of a wavefront starts a chunk after the one below.
        return first_wave + (np.ceil(work.layers / spread) - 1 + (spread - 1) * chunk_steps / steps) * each[1]

    idle_step = fixed + recurrent_size / rates.near
    row_costs = per_row + chunk_time / chunk + recurrent / np.maximum(width, 16)
    longest_alone = longest * (idle_step + per_row + (relay == 1) * chunk_time / chunk)
    cycles = np.maximum(through_layers(task) * np.ceil(groups / slots), through_layers(longest_alone))
    cycles += (threads > 1) * (rates.start + rates.start_thread * threads)
    cycles += ((input_product == Product.TILE) | (recurrent_product == Product.TILE)) * rates.tile_start
    row_cost = row_costs[1 if work.layers > 1 else 0]
    from_memory = (recurrent_size if longest > 1 else held) > rates.far_cache
    return Estimate(np.where(slots > sequences, np.inf, cycles), groups, idle_step / row_cost, held > room, from_memory)


def _overlapped(arithmetic: Values, memory: Values) -> Values:
    """Prefetching hides most of the shorter behind the longer."""
    return np.asarray(np.hypot(arithmetic, memory))
