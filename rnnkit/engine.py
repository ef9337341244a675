"""What a layer asks of the code that runs it on one device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from rnnkit.arrays import Array
from rnnkit.call import Call, Result
from rnnkit.network import Network


@dataclass(frozen=True)
class Plan:
    """How one call would run."""

    device: str
    backend: str
    kernel: str
    schedule: str
    threads: int  # host threads
    detail: str = ""  # how the work is divided

    def __str__(self) -> str:
        detail = f" ({self.detail})" if self.detail else ""
        return (
            f"{self.device}: backend {self.backend}, kernel {self.kernel}, "
            f"schedule {self.schedule}, threads {self.threads}{detail}"
        )


class Dropout(NamedTuple):
    probability: float  # of each output of every layer but the last
    key: int  # 64 bits that decide the mask


NO_DROPOUT = Dropout(0.0, 0)


class Derivatives(NamedTuple):
    """New arrays, in the library and on the device of the call's x."""

    x: Array | None
    state: list[Array]  # each [layers * directions, batch, width], or as the call's state
    weights: list[Array] | None  # in state-dict order


class Recording(Protocol):
    """Takes the results' checked gradients, None for zeros, and whether those of x and the weights are wanted."""

    def __call__(
        self, dy: Array | None, dstate: tuple[Array | None, ...], dcells: Array | None, x: bool, weights: bool
    ) -> Derivatives: ...


class Engine(Protocol):
    """Runs one network. Making one is cheap: weights are packed or uploaded at the first call. Calls may overlap."""

    def forward(self, call: Call) -> Result: ...

    def record(self, call: Call, dropout: Dropout) -> tuple[Result, Recording]:
        """`forward` with dropout. Of what the caller or `load` can change, the recording reads only `call.weights`."""

    def quick_step(self, x: Any, state: Any) -> tuple[Any, Any] | None:
        """`Layer.step`'s result if the unchecked arguments are already in the engine's own form, else None."""

    def quick_call(
        self, x: Any, state: Any, weights: Sequence[Array] | None = None, threads: int | None = None
    ) -> tuple[Any, Any] | None:
        """Likewise for whole sequences without lengths or resets. `weights` and `threads` are a Call's."""

    def plan(self, call: Call) -> Plan: ...

    def load(self, network: Network) -> None:
        """Use other weights from now on, with the same configuration. Calls under way keep the old ones."""

    def close(self) -> None:
        """Release what the engine holds. A later call acquires it again."""


def engine_for(network: Network) -> Engine:
    # Imported here, since both engines import this module, and so that the CPU never loads the GPU's code.
    if network.config.device == "cpu":
        from rnnkit.cpu.engine import CpuEngine

        return CpuEngine(network)
    from rnnkit.cuda.engine import CudaEngine

    return CudaEngine(network)
