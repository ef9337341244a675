from rnnkit.arrays import Indices

def segments(
    lengths: Indices, starts: Indices, step_stride: int, reverse: bool, limit: int
) -> list[tuple[int, int, bytes, int, bytes]]: ...
