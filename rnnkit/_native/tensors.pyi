from typing import Any

from rnnkit.cuda.backend import Backend, BatchKey

def dense_addresses(
    weights: Any, shapes: tuple[tuple[int, ...], ...], dtype: Any, ordinal: int
) -> list[int] | None: ...

class Repeat:
    def __init__(
        self,
        backend: Backend,
        key: BatchKey,
        get_context: int,
        context: int,
        x: Any,
        y: Any,
        state: tuple[Any, ...],
        shapes: tuple[tuple[int, ...], ...],
    ) -> None: ...
    def quick(self, x: Any, state: Any, weights: Any = None, threads: int | None = None) -> tuple[Any, Any] | None: ...
    def run(
        self, x: Any, state: tuple[Any, ...] | None, resets: Any = None, lengths: Any = None, weights: Any = None
    ) -> tuple[Any, tuple[Any, ...]] | None: ...
