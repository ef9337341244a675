from collections.abc import Callable

from rnnkit.arrays import Indices
from rnnkit.cuda.cudnn.packing import Kernels, Segment

def segments(
    lengths: Indices, starts: Indices, step_stride: int, reverse: bool, limit: int
) -> list[tuple[int, int, bytes, int, bytes]]: ...

class Packer:
    workspace_size: int
    def __init__(
        self, kernels: Kernels, segment: Segment, states: int, batch_size: int, widths: tuple[int, ...], y_pitch: int
    ) -> None: ...
    def run(self, forward: Callable[..., None], stream: int, weights: int, workspace: int, *arrays: int) -> None: ...
