"""Which layouts a layer is compiled for, and how a batch is divided among their teams."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from rnnkit.cuda.fused import backward, costs
from rnnkit.cuda.fused.layout import COLUMNS, REGISTERS, Layout, Limits, Team, Tier
from rnnkit.cuda.fused.tiling import lay_out
from rnnkit.cuda.memory import ceil
from rnnkit.cuda.parameters import Shape

_LARGEST_CLUSTER = 16
_MOST_LAYOUTS = 3  # each costs a compilation and, except backwards, a copy of the recurrent weights
_LEAST_GAIN = 1.015  # for which another layout is worth that, as a geometric mean over the batch sizes
_BATCH_SIZES = (1, 2, 8, 16, 32, 64, 128, 256, 1024)
_BLOCK_UNITS = (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)


class Division(NamedTuple):
    """Of one direction's sequences."""

    tile_width: int
    tiles: int
    teams: int
    directions: int  # in one launch
    cycles: float  # estimated, for one step of every sequence and direction


@functools.cache
def choose_layouts(
    shapes: tuple[Shape, ...], split: bool, directions: int, limits: Limits, backwards: bool = False
) -> tuple[Layout, ...]:
    """A few that between them suit every batch size. None, if the weights fit nowhere."""
    cycles = {
        layout: [divide(layout, limits, size, directions).cycles for size in _BATCH_SIZES]
        for layout in possible_layouts(shapes, split, limits, backwards)
    }

    def mean_cycles(layouts: tuple[Layout, ...]) -> float:
        best = map(min, zip(*(cycles[layout] for layout in layouts), strict=True))
        return math.exp(sum(map(math.log, best)) / len(_BATCH_SIZES)) * _LEAST_GAIN ** len(layouts)

    winners = dict.fromkeys(
        min(cycles, key=lambda layout: cycles[layout][index]) for index in range(len(_BATCH_SIZES)) if cycles
    )
    choices = (
        each for count in range(_MOST_LAYOUTS + backwards) for each in itertools.combinations(winners, count + 1)
    )
    return min(choices, key=mean_cycles, default=())


def possible_layouts(
    shapes: tuple[Shape, ...], split: bool, limits: Limits, backwards: bool = False
) -> Iterator[Layout]:
    units = shapes[0].units
    on_every_multiprocessor = ceil(units, 4 * ceil(units, 4 * limits.multiprocessors))
    for blocks in sorted({on_every_multiprocessor, *(ceil(units, each) for each in _BLOCK_UNITS)}):
        tiers: list[Tier] = ["block"] if blocks == 1 else ["grid"] if blocks <= limits.multiprocessors else []
        if limits.hopper and 1 < blocks <= _LARGEST_CLUSTER:
            tiers.append("cluster")
        # Four have a thread for each of 16 units in every column.
        cell_warps = 4 if ceil(units, blocks) <= 16 and not backwards else 8
        teams = (Team(tier, blocks, warps, cell_warps, slots) for tier in tiers for warps in (4, 8) for slots in (1, 2))
        yield from filter(None, (lay_out(shapes, split, team, limits, backwards) for team in teams))


def divide(layout: Layout, limits: Limits, sequences: int, directions: int, resident_teams: int = 0) -> Division:
    """The quickest division. Without `resident_teams`, which only a compiled kernel can tell, that is estimated."""
    uncrowded = _teams_side_by_side(layout.team, limits)
    resident_teams = resident_teams or uncrowded * _blocks_per_multiprocessor(layout, limits)
    together = min(directions, resident_teams)

    def with_width(width: int) -> Division:
        tiles = ceil(sequences, width)
        teams = min(tiles, resident_teams // together)
        rounds, left_over = divmod(ceil(tiles, teams), layout.team.slots)
        by_tiles = (backward.step_cycles if layout.backwards else costs.step_cycles)(layout, width)
        cycles = rounds * by_tiles[layout.team.slots - 1] + left_over * by_tiles[0]
        crowding = 1 + costs.CROWDING * (ceil(teams * together, uncrowded) - 1)
        return Division(width, tiles, teams, together, cycles * crowding * directions / together)

    return min(map(with_width, range(1, min(sequences, COLUMNS) + 1)), key=lambda division: division.cycles)


def _teams_side_by_side(team: Team, limits: Limits) -> int:
    """How many fit with a multiprocessor for each block."""
    if team.tier != "cluster" or team.blocks == 2:
        return max(1, limits.multiprocessors // team.blocks)
    # A cluster lies within one group of multiprocessors. These differ in size, and a few are left over in each.
    groups, rest = divmod(limits.multiprocessors * 10 // 11, _LARGEST_CLUSTER)
    return max(1, groups * (_LARGEST_CLUSTER // team.blocks) + rest // team.blocks)


def _blocks_per_multiprocessor(layout: Layout, limits: Limits) -> int:
    return min(REGISTERS // (layout.registers * layout.team.threads), limits.shared_bytes // layout.shared_bytes)
