"""Sums over the rows of several matrices, in one launch of cuda_src/sum_rows.cu."""

from rnnkit.cuda import kernel
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.script import Stream

type Sum = tuple[int, int, int, int, int, bool]  # source, target, pitch, rows, width, and whether it adds

THREADS = 256
MOST_JOBS = 16

_UNUSED = [0] * 7 * MOST_JOBS


class RowSums:
    def __init__(self, device: Device, source: str, target: str) -> None:
        types = {"SOURCE": DTYPES[source].c_name, "TARGET": DTYPES[target].c_name}
        function = kernel.function(device, "sum_rows.cu", "sum_rows", MOST_JOBS=MOST_JOBS, **types)
        self._launch = Kernel(function, "2Pq4i" * MOST_JOBS, THREADS).launch

    def run(self, stream: Stream, sums: list[Sum], shares: int = 1) -> None:
        """Each target gets one row for each of so many equal shares of its source's rows."""
        fields: list[int] = []
        blocks = 0
        for each in sums:
            blocks += -(-each[4] // THREADS)
            fields += (*each, blocks)
        self._launch(stream, (blocks, shares, 1), *fields, *_UNUSED[len(fields) :])
