import numpy as np
from numpy.typing import NDArray

from rnnkit.arrays import Indices

def segment(
    order: Indices, lengths: Indices, starts: Indices, step_stride: int, reverse: bool, begin: int, limit: int
) -> tuple[NDArray[np.int32], int, Indices]: ...
