"""The cycles that a step takes. The constants are fitted to timings of several hundred layouts on an H100."""

import functools

from rnnkit.cuda.fused.layout import COLUMNS, Layout, Team, Tiling
from rnnkit.cuda.parameters import Shape

CYCLES_PER_MICROSECOND = 1755
CROWDING = 0.3  # how much longer a step takes for each further block on its multiprocessor

_SCHEDULERS = 4


@functools.lru_cache(4096)
def step_cycles(layout: Layout, width: int) -> tuple[float, float]:
    """For a team with one tile of `width` sequences, and with two."""
    team, one, two = layout.team, 0.0, 0.0
    for shape, tiling in zip(layout.shapes, layout.tilings, strict=True):
        product, cell = product_cycles(team, layout.split, tiling, width), cell_cycles(team, shape, tiling, width)
        alone = product + cell + _mail_cycles(layout, tiling, width)
        # With two tiles the mail is there in time, but the two kinds of warp compete for the same schedulers.
        turn = max(product + 325 * (team.tier == "grid"), cell + 70) + 0.78 * min(product, cell)
        one, two = one + alone, two + max(alone, 2 * turn)
    return one, two


def product_cycles(team: Team, split: bool, tiling: Tiling, width: int) -> float:
    arithmetic = tiling.depth_tiles * (13.6 * tiling.row_tiles + 48 if split else 4.5 * tiling.row_tiles)
    reading = tiling.depth_tiles * (11.7 if team.tier == "grid" else 1 + split)
    moving = 2 * tiling.spilled + (reading + 3 * tiling.row_tiles) * width / COLUMNS
    return 120 + team.product_warps * (arithmetic / _SCHEDULERS + moving)


def cell_cycles(team: Team, shape: Shape, tiling: Tiling, width: int) -> float:
    busy_warps = width * team.cell_warps / COLUMNS
    each_unit = 30 * shape.gates + 2 * tiling.depth_warps + 7 * (team.blocks - 1) * (team.tier == "cluster")
    return 205 + team.own_units(tiling.units) * (1 if busy_warps <= _SCHEDULERS else 1.7) * each_unit


def _mail_cycles(layout: Layout, tiling: Tiling, width: int) -> float:
    tier, blocks, *_ = layout.team
    if tier == "cluster":
        return 130 + 0.05 * width * tiling.units * (blocks - 1) * (4 if layout.split else 2)
    return 520 + 70 * tiling.depth_tiles + (3 + 0.8 * width) * blocks + 7 * width if tier == "grid" else 0
