"""A layer's kernels, compiled and loaded. The device's context must be current."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from rnnkit.batch import Batch
from rnnkit.cuda import kernel
from rnnkit.cuda.device import Device
from rnnkit.cuda.driver import CudaError
from rnnkit.cuda.fused import planner
from rnnkit.cuda.fused.layout import Layout, Limits
from rnnkit.cuda.fused.planner import Division
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.macros import LAYER_FIELDS

_FIELDS = f"{LAYER_FIELDS}3P3i0P"  # Arguments in cuda_src/team.cuh


class Loaded(NamedTuple):
    layout: Layout
    kernel: Kernel
    resident_teams: int  # that the GPU holds at once


class Kernels:
    """One for each layout. All are compiled together, so that no later batch waits for the compiler."""

    def __init__(self, device: Device, limits: Limits, layouts: tuple[Layout, ...], macros: dict[str, object]) -> None:
        with ThreadPoolExecutor() as pool:
            loaded = pool.map(lambda layout: _load(device, layout, macros), layouts)
            self.loaded = [each for each in loaded if each.resident_teams]  # a part of a GPU may lack large clusters
        self._limits = limits
        self.quickest, self.divide = functools.lru_cache(1024)(self._quickest), functools.lru_cache(4096)(self._divide)

    def _quickest(self, sequences: int, directions: int) -> int:
        """Which of the loaded kernels to use for so many sequences."""
        return min(range(len(self.loaded)), key=lambda index: self.divide(index, sequences, directions).cycles)

    def _divide(self, index: int, sequences: int, directions: int) -> Division:
        layout, _, resident_teams = self.loaded[index]
        return planner.divide(layout, self._limits, sequences, directions, resident_teams)

    def choose(self, batch: Batch, directions: int) -> tuple[int, Division]:
        """The kernel suits the average step: among many short sequences, a few long ones take most of the time."""
        index = self.quickest(batch.mean_running, directions)
        return index, self.divide(index, max(1, batch.size), directions)


def _load(device: Device, layout: Layout, macros: dict[str, object]) -> Loaded:
    team = layout.team
    with device:
        file = "recurrence_gradients.cu" if layout.backwards else "recurrence.cu"
        function = kernel.function(device, file, "recurrence", **macros, **layout.macros())
        if team.tier == "cluster":
            loaded = Kernel(function, _FIELDS, team.threads, layout.shared_bytes, cluster=team.blocks)
            teams = loaded.resident_clusters()
        else:
            # Blocks that wait for each other outside a cluster need the promise that they run together.
            loaded = Kernel(function, _FIELDS, team.threads, layout.shared_bytes, cooperative=team.tier == "grid")
            teams = device.multiprocessors * loaded.blocks_per_multiprocessor() // team.blocks
        registers = loaded.attribute("NUM_REGS")
    if any(layout.moved_registers) and registers != team.most_registers:  # its warps would wait for the rest for ever
        raise CudaError(f"NVRTC gave the fused kernel {registers} registers, where it must have {team.most_registers}")
    return Loaded(layout, loaded, teams)
