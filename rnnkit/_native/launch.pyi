import struct
from collections.abc import Callable
from typing import Any

PARAMETER_LIMIT: int

class Launch:
    def __init__(
        self, launch: int, function: int, model: Any, layout: struct.Struct, failure: Callable[[str, int], Exception]
    ) -> None: ...
    def __call__(self, stream: int, grid: int | tuple[int, int, int], *values: object) -> None: ...
