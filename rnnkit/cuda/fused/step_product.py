"""A large product of a single step, by cuBLAS, with weights [width, depth] that are read where they lie."""

from rnnkit.cuda import cublas, memory, split
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.script import Stream
from rnnkit.cuda.split import Room, SplitProduct
from rnnkit.network import Config


class StepProduct:
    """It works in `scratch_bytes`, at whose start it leaves its `results`, which is their dtype."""

    def __init__(self, device: Device, config: Config, results: str, rows: int, width: int, depth: int) -> None:
        pitch = memory.aligned(width, cublas.ALIGNMENT)
        self._sizes = (rows, width, depth, depth, depth, pitch)
        self._multiply = cublas.handle(device).multiply(config.dtype, results, config.tf32)
        plain, in_parts = microseconds(config.dtype, config.tf32, rows, width, depth)
        self._split = own = SplitProduct(device, width, depth) if in_parts < plain else None
        for_splitting = (4 * rows, own.parts_bytes(rows), own.weights_bytes) if own else (0, 0, 0)
        _, *self._starts, self.scratch_bytes = memory.lay_out(
            rows * pitch * DTYPES[results].size, cublas.WORKSPACE_BYTES, *for_splitting
        )

    def run(self, stream: Stream, x: int, weights: int, scratch: int) -> int:
        """Returns the scales by which the results' rows are still to be multiplied, or 0 for none."""
        workspace, scales, parts, split_weights = (scratch + start for start in self._starts)
        if self._split is None:
            self._multiply(stream, workspace, x, weights, scratch, *self._sizes)
            return 0
        self._split.split(stream, weights, split_weights)
        self._split.run(stream, x, self._sizes[0], split_weights, Room(workspace, scratch, scales, parts))
        return scales


def microseconds(dtype: str, tf32: bool, rows: int, width: int, depth: int) -> tuple[float, float]:
    """Estimates for the plain product, and for the split one."""
    in_parts = split.weights_microseconds(width, depth) + split.microseconds(dtype, tf32, rows, width, depth)
    return cublas.microseconds(dtype, tf32, rows, width, depth, depth), in_parts
