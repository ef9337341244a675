"""Runs a network on the CPU."""

from typing import Any, NamedTuple

import numpy as np

from rnnkit import arrays
from rnnkit._native.cpu import Kernel, Tape
from rnnkit.batch import Batch
from rnnkit.call import Call, Result
from rnnkit.cpu import blas, isa
from rnnkit.cpu.division import Division, Product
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

    def division(self, batch: Batch, threads: int) -> Division:
        return self.planner.choose(*_extent(batch), threads)


def _extent(batch: Batch) -> tuple[int, int, int]:
    """The sequences, the longest length, and the rows that are not padding."""
    if batch.lengths is None or batch.offsets is not None:
        return batch.size, batch.steps, batch.rows
    return batch.size, int(batch.lengths.max(initial=0)), int(batch.lengths.sum())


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
        return self._run(self._current(), call, None)

    def record(self, call: Call, dropout: Dropout) -> tuple[Result, Recording]:
        loaded, tape = self._current(), Tape(*dropout)
        like_x = arrays.to_library_of(call.x, np.empty(0))
        return self._run(loaded, call, tape), CpuRecording(tape, loaded.planner, _extent(call.batch), like_x)

    @staticmethod
    def _run(loaded: _Loaded, call: Call, tape: Tape | None) -> Result:
        x, threads = arrays.to_numpy(call.x), get_num_threads()
        y, state, cells = loaded.kernel.forward(
            x,
            call.batch,
            call.state and [arrays.to_numpy(part) for part in call.state],  # type: ignore[arg-type]
            None if call.resets is None else arrays.to_numpy(call.resets),
            len(call.state_lead) == 2,
            call.return_cells,
            loaded.division(call.batch, threads),
            threads,
            tape,
            call.weights,
        )
        if x is call.x:
            return Result(y, state, cells)
        return Result(
            arrays.to_library_of(call.x, y),
            tuple(arrays.to_library_of(call.x, part) for part in state),
            None if cells is None else arrays.to_library_of(call.x, cells),
        )

    def quick_step(self, x: Any, state: Any) -> tuple[Any, Any] | None:
        return self._current().kernel.step(x, state)

    def plan(self, call: Call) -> Plan:
        loaded = self._current()
        division, config = loaded.division(call.batch, get_num_threads()), loaded.network.config
        products = (division.input_product, division.recurrent_product)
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
