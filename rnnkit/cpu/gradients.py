"""The gradients of a recorded call on the CPU, and how their work is divided."""

import functools
import math
from typing import NamedTuple

from rnnkit._native.cpu import Tape
from rnnkit.arrays import Array
from rnnkit.cpu.division import Division, Product
from rnnkit.cpu.planner import RATES, Extent, Planner
from rnnkit.cpu.threads import get_num_threads
from rnnkit.engine import Derivatives

TILE_ROWS = 24  # a product over fewer rows does not repay splitting its operands for the tile unit
THREAD_SECONDS = 25e-6  # of work that repay one more thread


class CpuRecording(NamedTuple):
    tape: Tape
    planner: Planner
    extent: tuple[int, int, int]  # sequences, the longest length, and the rows that are not padding
    thread_limit: int | None

    def __call__(
        self, dy: Array | None, dstate: tuple[Array | None, ...], dcells: Array | None, x: bool, weights: bool
    ) -> Derivatives:
        limit = self.thread_limit or get_num_threads()
        division, threads = _division(self.planner, self.planner.rounded(*self.extent), limit)
        return Derivatives(*self.tape.backward(dy, dstate, dcells, x, weights, division, threads, limit))


@functools.lru_cache(maxsize=4096)
def _division(planner: Planner, extent: Extent, limit: int) -> tuple[Division, int]:
    """The time loop's division, with the product for all other gradients as its input's, and their threads.

    Backwards, the loop is that of one layer with no input, whose team exchanges every gate and not only h.
    """
    work, rows = planner.work, extent.rows
    plain, products = planner.products[0][0], [pair for pair in planner.products if Product.IN_PLACE not in pair]
    loop = planner._replace(
        work=work._replace(layers=1, input_widths=(0, 0), state_width=work.columns, is_live=False),
        products=tuple(pair for pair in products if pair[0] == plain),
    )
    division = loop.best(extent, limit)
    tiles = rows >= TILE_ROWS and any(Product.TILE in pair for pair in products)
    per_row = work.directions * (work.recurrent_weights + 2 * work.columns * work.input_widths[0])
    alone = rows * per_row * RATES.vector / work.lanes / RATES.clock  # the first layer's large products, in seconds
    threads = max(division.threads, min(math.ceil(alone / THREAD_SECONDS), limit))
    seconds = work.layers * (division.seconds + alone / threads)
    return division._replace(input_product=Product.TILE if tiles else plain, seconds=seconds), threads
