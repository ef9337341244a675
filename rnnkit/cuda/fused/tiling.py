"""Fits a layer's recurrent weights into a team's registers and shared memory."""

from rnnkit.cuda.fused import backward, costs
from rnnkit.cuda.fused.layout import COLUMNS, MOST_REGISTERS, TILE, Layout, Limits, Team, Tiling
from rnnkit.cuda.memory import ceil
from rnnkit.cuda.parameters import Shape

_FRAGMENT_REGISTERS = 4
_REGISTER_STEP = 8  # they are handed out in such multiples


def lay_out(
    shapes: tuple[Shape, ...], split: bool, team: Team, limits: Limits, backwards: bool = False
) -> Layout | None:
    """The quickest way for a team to hold these stages, or None if they do not fit."""
    units = [4 * ceil(shape.units, 4 * team.blocks) for shape in shapes]  # a block's outputs are read in fours
    cell_registers = backward.cell_registers if backwards else _cell_registers
    at_launch, for_cell = team.most_registers, _round_up(cell_registers(shapes, split, team, units))
    if for_cell > at_launch:
        return None
    spare = (at_launch - for_cell) * team.cell_warps // team.product_warps if limits.hopper else 0
    for_product = min(MOST_REGISTERS, at_launch + _round_down(spare))
    stages = [(shape, units[index], team.blocks * units[index - 1]) for index, shape in enumerate(shapes)]
    if backwards:
        tilings = [backward.tiling(shape, team, own, before) for shape, own, before in stages]
        working = max(backward.working_registers(split, each) for each in tilings)
    else:
        tilings = [_best_tiling(shape, split, team, own, before, for_product) for shape, own, before in stages]
        working = max(_working_registers(split, team, each) for each in tilings)
    fragments = sum(each.fragments(split) for each in tilings)
    wanted = _round_up(working + _FRAGMENT_REGISTERS * fragments)
    # Where the weights only just fit in the registers at launch, the compiler keeps to those however many it may
    # have, and does one product at a time. Spilling a few is quicker.
    barely = _FRAGMENT_REGISTERS * (fragments + max(each.depth_tiles for each in tilings)) + 24
    for_product = (
        at_launch if split and not backwards and barely <= at_launch else min(for_product, wanted + _REGISTER_STEP)
    )
    if working > for_product:
        return None

    moved = (0, 0)
    if for_product > at_launch:
        moved = for_product, _round_down(at_launch - (for_product - at_launch) * team.product_warps // team.cell_warps)
    spilled = _spill(tilings, split, (for_product - working) // _FRAGMENT_REGISTERS)
    layout = Layout(team, split, shapes, spilled, min(at_launch, max(wanted, for_cell)), moved, backwards)
    return layout if layout.shared_bytes <= limits.shared_bytes else None


def _best_tiling(shape: Shape, split: bool, team: Team, units: int, depth: int, registers: int) -> Tiling:
    def tiling(depth_warps: int) -> Tiling:
        row_tiles = ceil(shape.gates * units, TILE * team.product_warps // depth_warps)
        return Tiling(units, depth_warps, row_tiles, ceil(depth, TILE * depth_warps))

    def cycles(tiling: Tiling) -> float:
        room = (registers - _working_registers(split, team, tiling)) // _FRAGMENT_REGISTERS
        spilled, width = tiling._replace(spilled=max(0, tiling.fragments(split) - room)), COLUMNS // 2
        return costs.product_cycles(team, split, spilled, width) + costs.cell_cycles(team, shape, spilled, width)

    return min((tiling(count) for count in (1, 2, 4, 8) if team.product_warps % count == 0), key=cycles)


def _spill(tilings: list[Tiling], split: bool, room: int) -> tuple[Tiling, ...]:
    """The tilings, with all but `room` of a thread's fragments in shared memory."""
    spilled = []
    for tiling in tilings:
        held = min(room, tiling.fragments(split))
        spilled.append(tiling._replace(spilled=tiling.fragments(split) - held))
        room -= held
    return tuple(spilled)


def _working_registers(split: bool, team: Team, tiling: Tiling) -> int:
    """What a product thread needs beside its weights: its sums, its part of the columns, and addresses."""
    sums = 4 * tiling.row_tiles * (1 if not split else 2 if tiling.row_tiles > 2 else 3)
    columns = tiling.depth_tiles * (4 if split or team.tier == "grid" else 2)
    return sums + columns + 28 + 4 * (team.tier == "grid")


def _cell_registers(shapes: tuple[Shape, ...], split: bool, team: Team, units: list[int]) -> int:
    """What a cell thread needs: its units' parameters, their inputs and state in each slot, and room to compute."""
    counts = [team.own_units(each) for each in units]
    stages = list(zip(shapes, counts, strict=True))
    parameters = sum(count * (shape.gates + shape.constants + split) for shape, count in stages)
    inputs = sum(count * (2 if shape.gates == 4 and not split else shape.gates) + 3 for shape, count in stages)
    slot = inputs + 2 * counts[0] + 5
    return parameters + team.slots * slot + (shapes[0].gates + 3) * counts[0] + 24


def _round_up(registers: int) -> int:
    return _REGISTER_STEP * ceil(registers, _REGISTER_STEP)


def _round_down(registers: int) -> int:
    return registers // _REGISTER_STEP * _REGISTER_STEP
