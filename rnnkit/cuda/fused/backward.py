"""The tiles, registers and cycles of cuda_src/recurrence_gradients.cu."""

import functools

from rnnkit.cuda.fused.layout import COLUMNS, LANES, TILE, Layout, Team, Tiling, ceil
from rnnkit.cuda.parameters import Shape


def tiling(shape: Shape, team: Team, units: int, units_before: int) -> Tiling:
    """The rows are the team's units of the stage before, and the depth is the block's own deltas."""
    return Tiling(units, 1, ceil(units_before, TILE * team.product_warps), ceil(shape.gates * units, TILE))


def working_registers(split: bool, tiling: Tiling) -> int:
    """What a product thread needs beside its weights: its sums, some of the deltas, and addresses."""
    return 4 * min(tiling.row_tiles, 2) * (2 + split) + 36


def cell_registers(shapes: tuple[Shape, ...], split: bool, team: Team, units: list[int]) -> int:
    """What a cell thread needs: its units' constants, tape and state in each slot, slopes and mail."""
    kept, computing = 0, 0
    for shape, own in zip(shapes, units, strict=True):
        count = team.own_units(own)
        kept += count * (shape.constants + split) + team.slots * (count * (shape.gates + 3) + 2)
        computing = max(computing, count * (2 * (shape.gates + shape.constants) + 4 + _terms(team, own)))
    return kept + team.slots * (2 * team.own_units(units[0]) + 5) + computing + 28


@functools.lru_cache(4096)
def step_cycles(layout: Layout, width: int) -> tuple[float, float]:
    """For a team with one tile of `width` sequences, and with two."""
    team, one, two = layout.team, 0.0, 0.0
    for shape, own in zip(layout.shapes, layout.tilings, strict=True):
        tiles, count, share = own.row_tiles * own.depth_tiles, team.own_units(own.units), width / COLUMNS
        arithmetic = team.product_warps * tiles * (3.4 if layout.split else 1.2)
        reading = team.product_warps * (2 * own.spilled + own.depth_tiles * (1 + layout.split))
        sending = team.product_warps * own.row_tiles * share * {"block": 4, "cluster": 16, "grid": 16}[team.tier]
        product = 150 + max(arithmetic + reading, own.depth_tiles * ceil(own.row_tiles, 2) * 16) + sending
        crowded = 1 if width <= 4 else 1.7
        cell = 220 + count * crowded * (10 * shape.gates + 4 * _terms(team, own.units))
        slopes = 100 + count * crowded * 50 * shape.gates
        mail = {"block": 0, "cluster": 200, "grid": 800 + 8 * width * _terms(team, own.units) / 4}[team.tier]
        alone = cell + max(product + mail, slopes)
        one, two = one + alone, two + max(alone, 2 * max(product, cell + slopes + 0.5 * mail * (team.tier == "grid")))
    return one, two


def _terms(team: Team, units: int) -> int:
    """The partial sums that a lane reads for each of its units: Gathering in cuda_src/partial_sums.cuh."""
    groups = 1 << max(0, (LANES // units).bit_length() - 1)
    return team.blocks if team.blocks < groups else ceil(team.blocks, groups)
