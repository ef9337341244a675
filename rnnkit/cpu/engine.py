"""Runs a network on the CPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple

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


class _Loaded(NamedTuple):
    network: Network
    isa: str
    planner: Planner
    kernel: Kernel


def _extent(batch: Batch) -> tuple[int, int, int]:
    """The sequences, the longest length, and the rows that are not padding."""
    padded = batch.lengths is not None and batch.layout in ("time_major", "batch_major")
    return batch.size, int(batch.all_lengths.max(initial=0)) if padded else batch.steps, batch.real_rows


class CpuEngine:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._loaded: _Loaded | None = None

    def _current(self) -> _Loaded:
        loaded, network = self._loaded, self._network
        if loaded is None or loaded.network is not network:
            if network.config.backend == "blas":
                blas.load()
            name = isa.selected()
            planner = Planner.for_network(network, name)
            loaded = _Loaded(network, name, planner, Kernel(network, isa.NAMES.index(name), planner.choose))
            self._loaded = loaded
        return loaded

    def forward(self, call: Call) -> Result:
        return Result(*self._current().kernel.forward(call, _extent(call.batch), None))

    def record(self, call: Call, dropout: Dropout) -> tuple[Result, Recording]:
        loaded, tape, extent = self._current(), Tape(*dropout), _extent(call.batch)
        result = Result(*loaded.kernel.forward(call, extent, tape))
        return result, CpuRecording(tape, loaded.planner, extent, call.threads)

    def quick_step(self, x: Any, state: Any) -> tuple[Any, Any] | None:
        return self._current().kernel.quick(x, state, None, None, True)

    def quick_call(
        self, x: Any, state: Any, weights: Sequence[Array] | None = None, threads: int | None = None
    ) -> tuple[Any, Any] | None:
        return self._current().kernel.quick(x, state, weights, threads, False)

    def plan(self, call: Call) -> Plan:
        loaded = self._current()
        division = loaded.planner.choose(*_extent(call.batch), call.threads or get_num_threads())
        config, products = loaded.network.config, (division.input_product, division.recurrent_product)
        kernel = "avx512" if loaded.isa == "amx" else loaded.isa
        kernel += "+amx" if Product.TILE in products else "+openblas" if Product.BLAS in products else ""
        schedule = "batch" if config.schedule == "auto" else config.schedule
        detail = f"groups of sequences {division.groups}, teams {division.teams} of {division.team_size}"
        backend = "blas" if config.backend == "blas" else "fused"
        return Plan("cpu", backend, kernel, schedule, division.teams * division.team_size, detail)

    def load(self, network: Network) -> None:
        self._network, self._loaded = network, None

    def close(self) -> None:
        self._loaded = None
