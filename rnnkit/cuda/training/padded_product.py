"""cuBLAS on 16-bit matrices of any sizes, through copies that zeros fill up to the sizes of its quick kernels."""

from collections.abc import Callable
from typing import NamedTuple

from rnnkit.cuda import cublas, memory
from rnnkit.cuda.copies import RowPadder
from rnnkit.cuda.cublas import ALIGNMENT
from rnnkit.cuda.device import Device
from rnnkit.cuda.script import Stream
from rnnkit.network import Config

_LAUNCH = 3  # microseconds


class _Matrix(NamedTuple):
    rows: int
    width: int
    padded_bytes: int  # 0 if it suits cuBLAS as it lies


class PaddedProduct:
    """Deltas [rows, depth], or `transposed` [depth, rows], times [depth, width]."""

    def __init__(self, device: Device, config: Config, transposed: bool, multiply: Callable[..., None]) -> None:
        self._transposed, self._multiply, self._padder = transposed, multiply, RowPadder(device)
        # The columns of the deltas and of the tape start at sums of these sizes.
        self._pads_all = any(size % ALIGNMENT for size in (config.hidden_size, *config.state_widths))

    def microseconds(self, rows: int, width: int, depth: int) -> float:
        """For the copies alone."""
        sizes = [each.padded_bytes for each in self._matrices(rows, width, depth) if each.padded_bytes]
        return _LAUNCH * len(sizes) + 2 * sum(sizes) / cublas.BYTES_IN_MICROSECOND

    def lay_out(self, rows: int, width: int, depth: int) -> list[int]:
        """Where the copies start in the scratch, and then its size."""
        return memory.lay_out(*(each.padded_bytes for each in self._matrices(rows, width, depth)))

    def run(
        self,
        stream: Stream,
        workspace: int,
        scratch: int,
        pointers: tuple[int, int, int],
        sizes: tuple[int, int, int],
        pitches: tuple[int, int, int],
        adds: bool,
    ) -> None:
        """`pointers` and `pitches` are of the left operand, the right one and the dense target."""
        matrices, starts = self._matrices(*sizes), self.lay_out(*sizes)
        own_pointers, own_pitches = list(pointers), list(pitches)
        for i, (rows, width, size) in enumerate(matrices):
            if size:
                own_pointers[i], own_pitches[i] = scratch + starts[i], memory.aligned(width, ALIGNMENT)
                if i < 2 or adds:
                    self._padder.run(stream, pointers[i], own_pointers[i], rows, width, pitches[i], size)
        self._multiply(stream, workspace, *own_pointers, *self._padded(*sizes), *own_pitches, adds)
        if matrices[2].padded_bytes:
            self._padder.undo(stream, own_pointers[2], pointers[2], *sizes[:2])

    def _padded(self, rows: int, width: int, depth: int) -> tuple[int, int, int]:
        """Only an axis along which some matrix is dense."""
        all_rows, all_width, all_depth = (memory.aligned(each, ALIGNMENT) for each in (rows, width, depth))
        return (all_rows, all_width, depth) if self._transposed else (rows, all_width, all_depth)

    def _matrices(self, rows: int, width: int, depth: int) -> tuple[_Matrix, _Matrix, _Matrix]:
        """The left operand, the right one and the target."""
        all_rows, all_width, all_depth = self._padded(rows, width, depth)
        pads = self._pads_all or all_width > width
        return (
            _Matrix(*((depth, rows) if self._transposed else (rows, depth)), 2 * all_rows * all_depth * self._pads_all),
            _Matrix(depth, width, 2 * all_depth * all_width * pads),
            _Matrix(rows, width, 2 * all_rows * all_width * pads),
        )
