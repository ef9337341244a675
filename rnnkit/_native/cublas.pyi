from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from rnnkit.cuda.cublas import Handle
from rnnkit.cuda.script import Stream

class Multiply:
    def __init__(
        self,
        functions: Sequence[int],
        failure: Callable[[str, int], Exception],
        lock: AbstractContextManager[object],
        shared: Handle,
        workspace_size: int,
        types: tuple[int, int, int],
        transposed: tuple[bool, bool],
    ) -> None: ...
    def __call__(
        self,
        stream: Stream,
        workspace: int,
        x: int,
        weights: int,
        result: int,
        rows: int,
        width: int,
        depth: int,
        x_pitch: int,
        weights_pitch: int,
        result_pitch: int,
        add: bool = False,
        count: int = 1,
        rows_apart: int = 0,
        /,
    ) -> None:
        """`count` products have their weights one after another, and their x and results `rows_apart`."""
