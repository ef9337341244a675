"""The instruction sets that the kernels are compiled for."""

import functools
import os

from rnnkit import checks
from rnnkit._native import cpu

NAMES = ("baseline", "avx2", "avx512", "amx")  # RkIsa of include/kernels.h; amx is avx512 with the tile unit
VECTOR_BYTES = {"baseline": 16, "avx2": 32, "avx512": 64, "amx": 64}


@functools.cache
def supported() -> tuple[str, ...]:
    """Those that this processor has, best last."""
    return tuple(name for number, name in enumerate(NAMES) if cpu.isa_supported(number))


def selected() -> str:
    """The best, or the one that RNNKIT_ISA names."""
    return checks.choice("RNNKIT_ISA", os.environ.get("RNNKIT_ISA") or supported()[-1], supported())
