from typing import Any

from rnnkit.batch import Batch
from rnnkit.cuda.backend import Backend

class Repeat:
    def __init__(
        self, backend: Backend, batch: Batch, get_context: int, context: int, x: Any, y: Any, state: tuple[Any, ...]
    ) -> None: ...
    def step(self, x: Any, state: Any) -> tuple[Any, Any] | None: ...
    def run(self, x: Any, state: tuple[Any, ...] | None) -> tuple[Any, tuple[Any, ...]] | None: ...
