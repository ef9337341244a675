"""Chooses among the fused backend's kernels: for a single step, for layers side by side, or for one after another."""

import functools

from rnnkit.batch import Batch
from rnnkit.call import Call
from rnnkit.cuda.blas import BlasLoop
from rnnkit.cuda.device import Device
from rnnkit.cuda.fused import step, wavefront
from rnnkit.cuda.fused.tiers import Tiers
from rnnkit.cuda.program import Program
from rnnkit.cuda.stack import Stack, Steps
from rnnkit.cuda.stack_backend import StackBackend
from rnnkit.engine import Plan
from rnnkit.network import Network


class FusedLoop:
    def __init__(self, device: Device, network: Network, plain: Tiers) -> None:
        """All tiers that go forwards have the forms of those of a `plain` call."""
        self._device, self._network, self._plain, self.forms = device, network, plain, plain.forms
        self._variants: dict[tuple[bool, ...], Tiers] = {(False, False, False): plain}

    def shortcut(self, stack: Stack, batch: Batch) -> Program | None:
        config = self._network.config
        if step.serves(config, batch):
            return step.StepProgram(stack, batch, self._step_kernels)
        if piece := wavefront.piece_steps(config, batch, self._plain):
            steps = self._plain.quickest(batch, config.num_layers).steps(batch, config.num_layers)
            return wavefront.WavefrontProgram(stack, batch, steps, piece)
        return None

    def steps(self, batch: Batch, records: bool = False) -> Steps:
        return self._tiers(False, records, batch.layout == "packed").quickest(batch).steps(batch)

    def steps_back(self, batch: Batch) -> Steps:
        tiers = self._tiers(True, False, batch.layout == "packed")
        return tiers.quickest(batch).steps(batch) if tiers else self._blas.steps_back(batch)

    def _tiers(self, *variant: bool) -> Tiers:
        if variant not in self._variants:
            self._variants[variant] = Tiers(self._device, self._network, *variant)
        return self._variants[variant]

    @functools.cached_property
    def _step_kernels(self) -> step.Kernels:
        return step.load(self._device, self._network)

    @functools.cached_property
    def _blas(self) -> BlasLoop:
        """For the few sizes whose weights fit on chip going forwards only."""
        return BlasLoop(self._device, self._network)


class FusedBackend(StackBackend):
    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._loaded: Tiers | None = None

    def refusal(self, call: Call, device: Device, trains: bool = False) -> str | None:
        config = self._config
        if device.capability < 80:
            return "needs compute capability 8.0"
        if not self._tiers(device) and (trains or not step.serves(config, call.batch)):
            weights = f"the recurrent weights of hidden size {config.hidden_size}"
            return f"cannot hold {weights} on this GPU's chip in {config.dtype}"
        return super().refusal(call, device)

    def microseconds(self, batch: Batch, device: Device, trains: bool) -> float:
        """An estimate for the steps of one layer, forwards. That of a single step includes the input's product."""
        if step.serves(self._config, batch) and not trains:
            return step.microseconds(device, self._network, batch.size)
        return batch.steps * self._tiers(device).step_microseconds(batch)

    def plan(self, call: Call, device: Device) -> Plan:
        config, batch, tiers = self._config, call.batch, self._tiers(device)
        if step.serves(config, batch):
            return Plan(str(device), "fused", "step", "batch", 1, step.describe(device, self._network, batch.size))
        piece = wavefront.piece_steps(config, batch, tiers)
        layers = config.num_layers if piece else 1
        name, detail = tiers.quickest(batch, layers).describe(batch, layers)
        detail += f", layers side by side, {piece} steps apart" if piece else ""
        return Plan(str(device), "fused", name, "batch", 1, detail)

    def _make_loop(self, device: Device) -> FusedLoop:
        return FusedLoop(device, self._network, self._tiers(device))

    def _tiers(self, device: Device) -> Tiers:
        if self._loaded is None:
            self._loaded = Tiers(device, self._network, False, False, False)
        return self._loaded
