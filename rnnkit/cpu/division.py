"""How a call's work is divided among threads."""

from enum import IntEnum
from typing import NamedTuple


class Product(IntEnum):
    """RkProductKind of include/kernels.h."""

    BLAS = 0
    VECTOR = 1
    TILE = 2
    IN_PLACE = 3


class Division(NamedTuple):
    """RkDivision of include/kernels.h, which explains each field."""

    teams: int
    team_size: int
    relay: int
    groups: int
    group_limit: int
    step_cost: float
    chunk_rows: int
    input_product: Product
    recurrent_product: Product
    tile_rows: int
    streams: bool
    from_memory: bool
    seconds: float

    @property
    def threads(self) -> int:
        return self.teams * self.relay * self.team_size
