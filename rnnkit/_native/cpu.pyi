from collections.abc import Callable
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
    ) -> tuple[NDArray[Any], tuple[NDArray[Any], ...], NDArray[Any] | None]: ...
    def step(self, x: Any, state: Any) -> tuple[Any, Any] | None: ...
