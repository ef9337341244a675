"""Launches the kernel, among a layer's layouts, that suits a batch."""

import functools

from rnnkit.batch import Batch
from rnnkit.call import Call
from rnnkit.cuda.blas import BlasLoop
from rnnkit.cuda.device import Device
from rnnkit.cuda.driver import cu
from rnnkit.cuda.fused import costs, planner, step, wavefront
from rnnkit.cuda.fused.fragments import Fragments
from rnnkit.cuda.fused.kernels import Kernels
from rnnkit.cuda.fused.layout import Layout, Limits, ceil
from rnnkit.cuda.macros import layer_macros
from rnnkit.cuda.parameters import Shape
from rnnkit.cuda.preparation import Ready
from rnnkit.cuda.program import Program
from rnnkit.cuda.stack import Stack, Steps
from rnnkit.cuda.stack_backend import StackBackend
from rnnkit.engine import Plan
from rnnkit.network import Network


class FusedLoop:
    def __init__(self, device: Device, network: Network, kernels: Kernels) -> None:
        """`kernels` are those of a plain call. All that go forwards have their layouts."""
        self._device, self._network = device, network
        self._variants: dict[tuple[bool, ...], Kernels] = {}
        self._forms: dict[Layout, Fragments] = {}
        self.forms = [self._form(loaded.layout) for loaded in kernels.loaded]
        self._most_in_step = step.most_sequences(network)
        self._step_kernel = step.step_kernel(device, network) if self._most_in_step else None

    def shortcut(self, stack: Stack, batch: Batch) -> Program | None:
        if self._step_kernel and _is_small_step(batch, self._most_in_step):
            return step.StepProgram(stack, batch, self._step_kernel)
        kernels, config = self._kernels(False, False, False), self._network.config
        if piece := wavefront.piece_steps(config, batch, kernels):
            return wavefront.WavefrontProgram(stack, batch, self._steps(kernels, batch, config.num_layers), piece)
        return None

    def steps(self, batch: Batch, records: bool = False) -> Steps:
        return self._steps(self._kernels(False, records, batch.layout == "packed"), batch)

    def steps_back(self, batch: Batch) -> Steps:
        kernels = self._kernels(True, False, batch.layout == "packed")
        return self._steps(kernels, batch) if kernels.loaded else self._blas.steps_back(batch)

    def _kernels(self, *variant: bool) -> Kernels:
        if variant not in self._variants:
            self._variants[variant] = _chosen_kernels(self._device, self._network, *variant)
        return self._variants[variant]

    def _form(self, layout: Layout) -> Fragments:
        if layout not in self._forms:
            self._forms[layout] = Fragments(self._device, self._network, layout)
        return self._forms[layout]

    @functools.cached_property
    def _blas(self) -> BlasLoop:
        """For the few sizes whose weights fit on chip going forwards only."""
        return BlasLoop(self._device, self._network)

    def _steps(self, kernels: Kernels, batch: Batch, layers: int = 1) -> Steps:
        """They leave room on the GPU for so many `layers` at once."""
        directions = self._network.config.directions
        chosen, (tile_width, tiles, teams, together, _) = kernels.choose(batch, layers * directions)
        together = min(together, directions)
        layout, kernel, _ = kernels.loaded[chosen]
        form, grid = self._form(layout), (teams * layout.team.blocks, together, 1)
        mail_bytes = directions * layout.mail_bytes(tiles, teams)

        def queue(stream: int, ready: Ready, layer: tuple[int, ...], workspace: int, mail: int) -> None:
            if mail_bytes:
                cu.cuMemsetD8Async(mail, 0, mail_bytes, stream)
            own = (ready.recurrent[form], ready.unit_scales, mail, tile_width, tiles)
            for first_direction in range(0, directions, together):
                kernel.launch(stream, grid, *layer, *own, first_direction)

        return Steps(queue, mail_bytes, form)


class FusedBackend(StackBackend):
    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._loaded: Kernels | None = None

    def refusal(self, call: Call, device: Device, trains: bool = False) -> str | None:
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
        if _is_small_step(call.batch, step.most_sequences(self._network)):
            return Plan(str(device), "fused", "step", "batch", 1, "a warp for each unit of each sequence")
        kernels, config = self._kernels(device), self._config
        piece = wavefront.piece_steps(config, call.batch, kernels)
        chosen, division = kernels.choose(call.batch, config.num_layers if piece else config.directions)
        team = kernels.loaded[chosen].layout.team
        detail = (
            f"teams for each direction: {division.teams}, blocks in a team: {team.blocks}, "
            f"sequences at a time: {min(team.slots, ceil(division.tiles, division.teams))} x {division.tile_width}"
        )
        detail += f", layers side by side, {piece} steps apart" if piece else ""
        return Plan(str(device), "fused", team.tier, "batch", 1, detail)

    def _make_loop(self, device: Device) -> FusedLoop:
        return FusedLoop(device, self._network, self._kernels(device))

    def _kernels(self, device: Device) -> Kernels:
        if self._loaded is None:
            self._loaded = _chosen_kernels(device, self._network)
        return self._loaded


def _is_small_step(batch: Batch, most_sequences: int) -> bool:
    return batch.steps == 1 and batch.size <= most_sequences and batch.all_equal


def limits_of(device: Device) -> Limits:
    shared_bytes = device.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
    return Limits(device.multiprocessors, shared_bytes, hopper=device.capability == 90)


def _chosen_kernels(
    device: Device, network: Network, backwards: bool = False, records: bool = False, packed: bool = False
) -> Kernels:
    config, limits, shapes = network.config, limits_of(device), Shape.of_stages(network)
    layouts = planner.choose_layouts(shapes, config.dtype == "float32", config.directions, limits, backwards)
    return _shared_kernels(device, limits, layouts, tuple(layer_macros(network, records, packed).items()))


@functools.cache
def _shared_kernels(
    device: Device, limits: Limits, layouts: tuple[Layout, ...], macros: tuple[tuple[str, object], ...]
) -> Kernels:
    return Kernels(device, limits, layouts, dict(macros))
