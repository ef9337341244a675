import struct
from collections.abc import Callable, Sequence
from typing import Any

from rnnkit.cuda.owner import Owner

PARAMETER_LIMIT: int
GRAPH_FUNCTIONS: tuple[str, ...]

class Launch:
    def __init__(
        self, launch: int, function: int, model: Any, layout: struct.Struct, failure: Callable[[str, int], Exception]
    ) -> None: ...
    def __call__(self, stream: int | Notes, grid: int | tuple[int, int, int], *values: object) -> None: ...

class Notes:
    def add(self, function: Callable[..., None], *arguments: object) -> None: ...

class Node: ...

class Graph:
    def __init__(
        self,
        functions: Sequence[int],
        failure: Callable[[str, int], Exception],
        empty: Owner,
        instantiate: Callable[[Owner], Owner],
        nodes: list[Node],
    ) -> None: ...

class Script:
    def __init__(self, graph_of: Callable[[list[Node]], Graph], is_capturing: Callable[[int], bool]) -> None: ...
    def __call__(self, queue: Callable[..., None], stream: int, *arguments: int | Sequence[int]) -> None: ...
