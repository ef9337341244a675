from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from rnnkit.batch import Batch
from rnnkit.cpu.division import Division
from rnnkit.network import Network

def isa_supported(isa: int) -> bool: ...
def use_blas(sgemm: int, sgemv: int, dgemm: int, dgemv: int) -> None: ...

class Kernel:
    def __init__(self, network: Network, isa: int, choose: Callable[[int, int, int, int], Division]) -> None: ...
    def forward(
        self,
        x: NDArray[Any],
        batch: Batch,
        state: list[NDArray[Any]] | None,
        resets: NDArray[Any] | None,
        batched: bool,
        return_cells: bool,
        division: Division,
        thread_limit: int,
        tape: Tape | None,
        weights: Sequence[Any] | None,
    ) -> tuple[NDArray[Any], tuple[NDArray[Any], ...], NDArray[Any] | None]: ...
    def step(self, x: Any, state: Any) -> tuple[Any, Any] | None: ...

class Tape:
    def __init__(self, dropout: float, seed: int) -> None: ...
    def backward(
        self,
        dy: NDArray[Any] | None,
        dstate: Sequence[NDArray[Any] | None],
        dcells: NDArray[Any] | None,
        wants_x: bool,
        wants_weights: bool,
        real_rows: int,
        division: Division,
        wanted_threads: int,
        thread_limit: int,
    ) -> tuple[NDArray[Any] | None, list[NDArray[Any]], list[NDArray[Any]] | None]: ...
