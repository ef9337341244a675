"""The description of one specialisation of cuda_src/recurrence.cu, or of recurrence_gradients.cu."""

from typing import Literal, NamedTuple

from rnnkit.cuda.memory import ceil
from rnnkit.cuda.parameters import Shape

Tier = Literal["block", "cluster", "grid"]

COLUMNS = 8  # sequences in a tile
TILE = 16  # rows, and depth, of a fragment
LANES = 32
FRAGMENT_BYTES = 16  # for each thread
REGISTERS, MOST_REGISTERS = 65536, 248  # of a multiprocessor, and of a thread


class Limits(NamedTuple):
    """What a GPU offers."""

    multiprocessors: int
    shared_bytes: int  # for one block
    hopper: bool  # whether it has clusters, and can move registers between warps


class Team(NamedTuple):
    """The blocks that hold one direction's recurrent weights."""

    tier: Tier
    blocks: int
    product_warps: int  # of each block
    cell_warps: int
    slots: int  # tiles at a time

    @property
    def threads(self) -> int:
        return LANES * (self.product_warps + self.cell_warps)

    @property
    def most_registers(self) -> int:
        """That a thread can start with."""
        return min(MOST_REGISTERS, REGISTERS // self.threads // 8 * 8)

    def own_units(self, block_units: int) -> int:
        """Of one cell thread."""
        return ceil(block_units * COLUMNS, LANES * self.cell_warps)


class Tiling(NamedTuple):
    """How a block holds its part of one stage: Tiling in cuda_src/product.cuh."""

    units: int
    depth_warps: int
    row_tiles: int
    depth_tiles: int
    spilled: int = 0

    def fragments(self, split: bool) -> int:
        """Of one product thread."""
        return self.row_tiles * self.depth_tiles * (1 + split)


class Layout(NamedTuple):
    """It does not depend on the batch."""

    team: Team
    split: bool  # whether weights have two parts, as in float32
    shapes: tuple[Shape, ...]
    tilings: tuple[Tiling, ...]
    registers: int  # that a thread starts with, as far as it can be told without the compiler
    moved_registers: tuple[int, int]  # that a product thread and a cell thread then get; zeros if none move
    backwards: bool

    def mail_bytes(self, tiles: int, teams: int) -> int:
        """In global memory, for one direction."""
        tier, blocks, *_, slots = self.team
        words = 2 * COLUMNS * blocks * sum(each.units for each in self.tilings)
        return 4 * words * (teams * slots * blocks if self.backwards else tiles) if tier == "grid" else 0

    @property
    def shared_bytes(self) -> int:
        """For the slots and the spilled fragments. The kernel does not compile if this is too little."""
        spilled = sum(each.spilled for each in self.tilings) * self.team.product_warps * LANES * FRAGMENT_BYTES
        return self.team.slots * (self._backward_slot_bytes() if self.backwards else self._slot_bytes()) + spilled

    def _slot_bytes(self) -> int:
        tier, blocks, warps, *_ = self.team
        slot = max(4 * COLUMNS * (warps * each.row_tiles * TILE + 4 * each.depth_warps) for each in self.tilings)
        for tiling in self.tilings:
            pitch = 0 if tier == "grid" else (blocks * tiling.units + 15) // 32 * 32 + 16
            slot += 16 + 2 * COLUMNS * pitch * (4 if self.split else 2)
        return slot

    def _backward_slot_bytes(self) -> int:
        slot = 0
        for tiling in self.tilings:
            sums = 0 if self.team.tier == "grid" else TILE * ceil(self.team.blocks * tiling.units, TILE) + 4
            deltas = (1 + self.split) * (tiling.depth_tiles // 2 * 32 + 16)
            slot += 16 + COLUMNS * (2 * 4 * sums + 2 * deltas + 4)
        return slot

    def macros(self) -> dict[str, object]:
        first, last = (",".join(map(str, self.tilings[at])) for at in (0, -1))
        return {
            "BLOCKS": self.team.blocks,
            "THROUGH_L2": self.team.tier == "grid",
            "PRODUCT_THREADS": LANES * self.team.product_warps,
            "CELL_THREADS": LANES * self.team.cell_warps,
            "PRODUCT_REGISTERS": self.moved_registers[0],
            "CELL_REGISTERS": self.moved_registers[1],
            "FIRST_TILING": first,
            "LAST_TILING": last,
            "SLOTS": self.team.slots,
            "SHARED_BYTES": self.shared_bytes,
        }
