from typing import Any

from numpy.typing import NDArray

from rnnkit.arrays import Indices

def pad(
    data: NDArray[Any],
    offsets: Indices,
    padded: NDArray[Any],
    starts: Indices,
    step_stride: int,
    steps: int,
    fill: NDArray[Any],
) -> None: ...
def unpad(padded: NDArray[Any], starts: Indices, step_stride: int, data: NDArray[Any], offsets: Indices) -> None: ...
