"""Uploads a network's recurrent weights in each of its layouts, and launches the kernel that suits a batch."""

import functools

import numpy as np

from rnnkit.batch import Batch
from rnnkit.call import Call
from rnnkit.cuda import memory
from rnnkit.cuda.device import Device
from rnnkit.cuda.driver import cu
from rnnkit.cuda.fused import costs, planner, step, weights
from rnnkit.cuda.fused.kernels import Kernels
from rnnkit.cuda.fused.layout import Layout, Limits, Shape, ceil
from rnnkit.cuda.stack import Directions, Program, Stack, StackBackend, Steps, layer_macros
from rnnkit.engine import Plan
from rnnkit.network import Config, Network


class FusedLoop:
    def __init__(self, device: Device, config: Config, layers: list[Directions], kernels: Kernels) -> None:
        self._kernels, self._directions = kernels, config.directions
        self._weights, self._scales = [], []  # by layer, and the weights then by layout
        for directions in layers:
            encoded = [[weights.encode(stage.recurrent, config.dtype) for stage in stages] for stages in directions]
            parts = [[part for part, _ in stages] for stages in encoded]
            packed = (np.stack([weights.pack(loaded.layout, each) for each in parts]) for loaded in kernels.loaded)
            self._weights.append([memory.constant(device, each) for each in packed])
            scales = [np.resize(scale, config.hidden_size) for stages in encoded for _, scale in stages]
            self._scales.append(memory.constant(device, np.stack(scales)))
        self._most_in_step = step.most_sequences(config, layers[0][0])
        self._step_kernel = step.StepKernel(device, config, layers) if self._most_in_step else None

    def shortcut(self, stack: Stack, batch: Batch) -> Program | None:
        if self._step_kernel and _is_small_step(batch, self._most_in_step):
            return step.StepProgram(stack, batch, self._step_kernel)
        return None

    def steps(self, batch: Batch) -> Steps:
        chosen, (tile_width, tiles, teams, together, _) = self._kernels.choose(batch, self._directions)
        layout, kernel, _ = self._kernels.loaded[chosen]
        grid, mail_bytes = (teams * layout.team.blocks, together, 1), self._directions * tiles * layout.mail_bytes

        def queue(stream: int, index: int, layer: tuple[int, ...], workspace: int, mail: int) -> None:
            if mail_bytes:
                cu.cuMemsetD8Async(mail, 0, mail_bytes, stream)
            own = (self._weights[index][chosen].pointer, self._scales[index].pointer, mail, tile_width, tiles)
            for first_direction in range(0, self._directions, together):
                kernel.launch(stream, grid, *layer, *own, first_direction)

        return Steps(queue, mail_bytes)


class FusedBackend(StackBackend):
    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._loaded: Kernels | None = None

    def refusal(self, call: Call, device: Device) -> str | None:
        if self._config.dtype == "float64":
            return "has no float64"
        if device.capability < 80:
            return "needs compute capability 8.0"
        if not self._kernels(device).loaded:
            return f"cannot hold the recurrent weights of hidden size {self._config.hidden_size} on this GPU's chip"
        return super().refusal(call, device)

    def step_microseconds(self, sequences: int, device: Device) -> float:
        """An estimate, for one layer."""
        kernels, directions = self._kernels(device), self._config.directions
        division = kernels.divide(kernels.quickest(sequences, directions), sequences, directions)
        return division.cycles / costs.CYCLES_PER_MICROSECOND

    def plan(self, call: Call, device: Device) -> Plan:
        if _is_small_step(call.batch, step.most_sequences(self._config, self._network.stages(0, 0))):
            return Plan(str(device), "fused", "step", "batch", 1, "a warp for each unit of each sequence")
        kernels = self._kernels(device)
        chosen, division = kernels.choose(call.batch, self._config.directions)
        team = kernels.loaded[chosen].layout.team
        detail = (
            f"teams for each direction: {division.teams}, blocks in a team: {team.blocks}, "
            f"sequences at a time: {min(team.slots, ceil(division.tiles, division.teams))} x {division.tile_width}"
        )
        return Plan(str(device), "fused", team.tier, "batch", 1, detail)

    def _make_loop(self, device: Device, layers: list[Directions]) -> FusedLoop:
        return FusedLoop(device, self._config, layers, self._kernels(device))

    def _kernels(self, device: Device) -> Kernels:
        if self._loaded is None:
            config, stages, limits = self._config, self._network.stages(0, 0), limits_of(device)
            shapes, macros = tuple(map(Shape.of, stages)), layer_macros(config, stages)
            layouts = planner.choose_layouts(shapes, config.dtype == "float32", config.directions, limits)
            self._loaded = _shared_kernels(device, limits, layouts, tuple(macros.items()))
        return self._loaded


def _is_small_step(batch: Batch, most_sequences: int) -> bool:
    return batch.steps == 1 and batch.size <= most_sequences and batch.all_equal


def limits_of(device: Device) -> Limits:
    shared_bytes = device.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
    return Limits(device.multiprocessors, shared_bytes, hopper=device.capability == 90)


@functools.cache
def _shared_kernels(
    device: Device, limits: Limits, layouts: tuple[Layout, ...], macros: tuple[tuple[str, object], ...]
) -> Kernels:
    return Kernels(device, limits, layouts, dict(macros))
