"""The tiers in which teams of blocks multiply on tensor cores (cuda_src/team.cuh). The context must be current."""

import functools
from typing import NamedTuple

from rnnkit.batch import Batch
from rnnkit.cuda import copies, kernel
from rnnkit.cuda.device import Device
from rnnkit.cuda.driver import CudaError
from rnnkit.cuda.fused import planner
from rnnkit.cuda.fused.fragments import Fragments
from rnnkit.cuda.fused.layout import Layout, Limits
from rnnkit.cuda.fused.planner import Division
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.macros import LAYER_FIELDS, layer_macros
from rnnkit.cuda.memory import ceil
from rnnkit.cuda.parameters import Shape
from rnnkit.cuda.preparation import Ready
from rnnkit.cuda.script import Stream
from rnnkit.cuda.stack import Steps
from rnnkit.network import Network

_FIELDS = f"{LAYER_FIELDS}3P3i0P"  # Arguments in cuda_src/team.cuh


class Loaded(NamedTuple):
    layout: Layout
    kernel: Kernel
    resident_teams: int  # that the GPU holds at once


class Teams:
    """A kernel for each of a layer's layouts. All are compiled together, so that no later batch has to wait for one."""

    def __init__(self, device: Device, network: Network, backwards: bool, records: bool, packed: bool) -> None:
        config, self._limits = network.config, limits_of(device)
        shapes, split = Shape.of_stages(network), config.dtype == "float32"
        layouts = planner.choose_layouts(shapes, split, config.directions, self._limits, backwards)
        macros = layer_macros(network, records, packed)
        loaded = kernel.load_each(device, lambda layout: _load(device, layout, macros), layouts)
        self._loaded = [each for each in loaded if each.resident_teams]  # a part of a GPU may lack large clusters
        self.forms = [Fragments(device, network, each.layout) for each in self._loaded]
        self._directions = config.directions
        self._quickest = functools.lru_cache(1024)(self._find_quickest)
        self._divide = functools.lru_cache(4096)(self._find_division)

    def cycles(self, sequences: int, directions: int) -> float:
        """For one step of them all."""
        return self._divide(self._quickest(sequences, directions), sequences, directions).cycles

    def describe(self, batch: Batch, layers: int) -> tuple[str, str]:
        index, division = self._choose(batch, layers)
        team = self._loaded[index].layout.team
        return team.tier, (
            f"teams for each direction: {division.teams}, blocks in a team: {team.blocks}, "
            f"sequences at a time: {min(team.slots, ceil(division.tiles, division.teams))} x {division.tile_width}"
        )

    def steps(self, batch: Batch, layers: int = 1) -> Steps:
        """They leave room on the GPU for so many `layers` at once."""
        index, (tile_width, tiles, teams, together, _) = self._choose(batch, layers)
        (layout, chosen, _), form, directions = self._loaded[index], self.forms[index], self._directions
        together = min(together, directions)
        grid, mail_bytes = (teams * layout.team.blocks, together, 1), directions * layout.mail_bytes(tiles, teams)

        def queue(stream: Stream, ready: Ready, layer: tuple[int, ...], workspace: int, mail: int) -> None:
            copies.fill(stream, mail, 0, mail_bytes)
            own = (ready.recurrent[form], ready.unit_scales, mail, tile_width, tiles)
            for first_direction in range(0, directions, together):
                chosen.launch(stream, grid, *layer, *own, first_direction)

        return Steps(queue, mail_bytes, form)

    def _choose(self, batch: Batch, layers: int) -> tuple[int, Division]:
        """The kernel suits the average step: among many short sequences, a few long ones take most of the time."""
        index = self._quickest(batch.mean_running, layers * self._directions)
        return index, self._divide(index, max(1, batch.size), layers * self._directions)

    def _find_quickest(self, sequences: int, directions: int) -> int:
        return min(range(len(self._loaded)), key=lambda index: self._divide(index, sequences, directions).cycles)

    def _find_division(self, index: int, sequences: int, directions: int) -> Division:
        layout, _, resident_teams = self._loaded[index]
        return planner.divide(layout, self._limits, sequences, directions, resident_teams)


def limits_of(device: Device) -> Limits:
    shared_bytes = device.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
    return Limits(device.multiprocessors, shared_bytes, hopper=device.capability == 90)


def _load(device: Device, layout: Layout, macros: dict[str, object]) -> Loaded:
    team, file = layout.team, "recurrence_gradients.cu" if layout.backwards else "recurrence.cu"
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
