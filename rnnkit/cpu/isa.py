"""The instruction sets that the kernels are compiled for."""

import os

from rnnkit._native import cpu

NAMES = ("baseline", "avx2", "avx512", "amx")  # RkIsa of include/kernels.h; amx is avx512 with the tile unit
VECTOR_BYTES = {"baseline": 16, "avx2": 32, "avx512": 64, "amx": 64}

# The tile unit is used only on request: on shared hosts it runs at a quarter of its speed for long spells.
_AUTOMATIC = ("avx512", "avx2", "baseline")


def supported(names: tuple[str, ...] = NAMES) -> list[str]:
    """Those of `names` that this processor has."""
    return [name for name in names if name in NAMES and cpu.isa_supported(NAMES.index(name))]


def selected() -> str:
    """The one that RNNKIT_ISA names, or else the widest vectors."""
    asked = os.environ.get("RNNKIT_ISA")
    usable = supported((asked,) if asked else _AUTOMATIC)
    if not usable:
        raise ValueError(f"RNNKIT_ISA: expected one of this processor's {', '.join(supported())}, got {asked!r}")
    return usable[0]
