from collections.abc import Callable, Sequence
from threading import Lock

from rnnkit.cuda.owner import Owner

class Forward:
    def __init__(
        self,
        set_stream: int,
        forward: int,
        failure: Callable[[str, int], Exception],
        lock: Lock,
        owners: Sequence[Owner],
        weight_size: int,
        workspace_size: int,
    ) -> None: ...
    def __call__(
        self, stream: int, weights: int, workspace: int, x: int, y: int, h0: int, h: int, c0: int, c: int
    ) -> None: ...
