"""Runs a network on the CPU."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from rnnkit._native.cpu import Kernel, Tape
from rnnkit.arrays import Array
from rnnkit.batch import Batch
from rnnkit.call import Call, Result
from rnnkit.cpu import blas, isa
from rnnkit.cpu.division import Product
from rnnkit.cpu.gradients import CpuRecording
from rnnkit.cpu.planner import Planner
from rnnkit.cpu.threads import get_num_threads
from rnnkit.engine import Dropout, Plan, Recording
from rnnkit.network import Network


class _Runner:
    """A network with its planner and kernel. The instruction set is settled when this is made."""

    def __init__(self, network: Network, instruction_set: str) -> None:
        if network.config.backend == "blas":
            blas.load()
        self.network, self.isa = network, instruction_set
        self.planner = Planner.for_network(network, instruction_set)
        self.kernel = Kernel(network, isa.NAMES.index(instruction_set), self.planner.choose)

    @functools.cached_property
    def without_weights(self) -> "_Runner":
        return _Runner(dataclasses.replace(self.network, weights=None), self.isa)


def _extent(batch: Batch) -> tuple[int, int, int]:
    """The sequences, the longest length, and the rows that are not padding."""
    padded = batch.lengths is not None and batch.is_padded
    return batch.size, int(batch.all_lengths.max(initial=0)) if padded else batch.steps, batch.real_rows


class CpuEngine:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._runner: _Runner | None = None

    def _current(self) -> _Runner:
        runner, network = self._runner, self._network
        if runner is None or runner.network is not network:
            self._runner = runner = _Runner(network, isa.selected())
        return runner

    def forward(self, call: Call) -> Result:
        return Result(*self._current().kernel.forward(call, _extent(call.batch), None))

    def record(self, call: Call, dropout: Dropout) -> tuple[Result, Recording]:
        runner, tape, extent = self._current(), Tape(*dropout), _extent(call.batch)
        # Weights change at each step of training, so a packed copy would only take memory. The tile unit needs one.
        if (own := runner.network.weights) is not None and runner.isa != "amx":
            runner, call = runner.without_weights, call._replace(weights=list(own.values()))
        result = Result(*runner.kernel.forward(call, extent, tape))
        return result, CpuRecording(tape, runner.planner, extent, call.threads)

    def quick_step(self, x: Any, state: Any) -> tuple[Any, Any] | None:
        return self._current().kernel.quick(x, state, None, None, True)

    def quick_call(
        self, x: Any, state: Any, weights: Sequence[Array] | None = None, threads: int | None = None
    ) -> tuple[Any, Any] | None:
        return self._current().kernel.quick(x, state, weights, threads, False)

    def plan(self, call: Call) -> Plan:
        runner = self._current()
        division = runner.planner.choose(*_extent(call.batch), call.threads or get_num_threads())
        config, products = runner.network.config, (division.input_product, division.recurrent_product)
        kernel = "avx512" if runner.isa == "amx" else runner.isa
        kernel += "+amx" if Product.TILE in products else "+openblas" if Product.BLAS in products else ""
        schedule = "batch" if config.schedule == "auto" else config.schedule
        detail = f"groups of sequences {division.groups}, teams {division.teams} of {division.team_size}"
        detail += f", each in a relay of {division.relay}" * (division.relay > 1)
        backend = "blas" if config.backend == "blas" else "fused"
        return Plan("cpu", backend, kernel, schedule, division.threads, detail)

    def load(self, network: Network) -> None:
        self._network, self._runner = network, None

    def close(self) -> None:
        self._runner = None
