from collections.abc import Callable, Sequence
from typing import Any

from rnnkit.arrays import Array
from rnnkit.call import Call
from rnnkit.cpu.division import Division
from rnnkit.network import Network

def isa_supported(isa: int) -> bool: ...
def equation_traits(name: str) -> tuple[int, bool, bool]: ...
def use_blas(sgemm: int, sgemv: int, dgemm: int, dgemv: int) -> None: ...

class Kernel:
    def __init__(self, network: Network, isa: int, choose: Callable[[int, int, int, int], Division]) -> None: ...
    def forward(
        self, given: Call, extent: tuple[int, int, int], tape: Tape | None
    ) -> tuple[Array, tuple[Array, ...], Array | None]: ...
    def quick(
        self, x: Any, state: Any, weights: Sequence[Array] | None, thread_limit: int | None, is_step: bool
    ) -> tuple[Any, Any] | None: ...

class Tape:
    def __init__(self, dropout: float, seed: int) -> None: ...
    def backward(
        self,
        dy: Array | None,
        dstate: Sequence[Array | None],
        dcells: Array | None,
        wants_x: bool,
        wants_weights: bool,
        division: Division,
        wanted: int,
        thread_limit: int,
    ) -> tuple[Array | None, list[Array], list[Array] | None]: ...
