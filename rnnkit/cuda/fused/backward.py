"""The tiles, registers and cycles of cuda_src/recurrence_gradients.cu. The cycles are fitted on an H100, to 10%."""

import functools

from rnnkit.cuda.fused.layout import COLUMNS, LANES, TILE, Layout, Team, Tiling
from rnnkit.cuda.memory import ceil
from rnnkit.cuda.parameters import Shape


def tiling(shape: Shape, team: Team, units: int, units_before: int) -> Tiling:
    """The rows are the team's units of the stage before, and the depth is the block's own deltas."""
    return Tiling(units, 1, ceil(units_before, TILE * team.product_warps), ceil(shape.gates * units, TILE))


def working_registers(split: bool, tiling: Tiling) -> int:
    """What a product thread needs beside its weights: its sums, some of the deltas, and addresses."""
    return 4 * min(tiling.row_tiles, 2) * (2 + split) + (48 if tiling.row_tiles > 2 else 36)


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
    share, crowded, grid = width / COLUMNS, 1 if width <= 4 else 1.7, team.tier == "grid"
    for shape, own in zip(layout.shapes, layout.tilings, strict=True):
        count, terms, pairs = team.own_units(own.units), _terms(team, own.units), ceil(own.row_tiles, 2)
        arithmetic = own.row_tiles * own.depth_tiles * (2.8 if layout.split else 0.22) + 2.8 * own.spilled
        sending = pairs * share * {"block": 52, "cluster": 47, "grid": 28 + 480 / own.units}[team.tier]
        product = 3 * pairs * own.depth_tiles + team.product_warps * (arithmetic + sending)
        cell = 420 + count * crowded * (56 * shape.gates + terms * (7.4 if grid else 12))
        slopes = count * crowded * 27 * shape.gates
        mail = {"block": 0, "cluster": 250, "grid": 1100 + team.blocks * (4.7 + 2 * share)}[team.tier]
        alone = cell + max(product + mail, slopes)
        turns = (product, cell + slopes + grid * (480 + 3.8 * terms * share))
        one, two = one + alone, two + max(alone + 100, 2 * max(turns) + 1.1 * min(turns))
    return one, two


def _terms(team: Team, units: int) -> int:
    """The partial sums that a lane reads for each of its units: Gathering in cuda_src/partial_sums.cuh."""
    groups = 1 << max(0, (LANES // units).bit_length() - 1)
    return team.blocks if team.blocks < groups else ceil(team.blocks, groups)
