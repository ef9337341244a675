"""The gradients of a recorded call on the CPU, and how their work is divided."""

import functools
import math
from typing import NamedTuple

from rnnkit import arrays
from rnnkit._native.cpu import Tape
from rnnkit.arrays import Array
from rnnkit.cpu.division import Division, Product
from rnnkit.cpu.planner import RATES, Planner
from rnnkit.cpu.threads import get_num_threads
from rnnkit.engine import Derivatives

TILE_ROWS = 24  # a product over fewer rows does not repay splitting its operands for the tile unit
THREAD_SECONDS = 25e-6  # of work that repay one more thread


class CpuRecording(NamedTuple):
    tape: Tape
    planner: Planner
    extent: tuple[int, int, int]  # sequences, the longest length, and the rows that are not padding
    like_x: Array  # an empty array of that library

    def __call__(
        self, dy: Array | None, dstate: tuple[Array | None, ...], dcells: Array | None, x: bool, weights: bool
    ) -> Derivatives:
        limit = get_num_threads()
        division, threads = self._division(limit)
        dy, dcells, *parts = (None if array is None else arrays.to_numpy(array) for array in (dy, dcells, *dstate))
        dx, state, params = self.tape.backward(dy, parts, dcells, x, weights, self.extent[2], division, threads, limit)
        public = functools.partial(arrays.to_library_of, self.like_x)
        return Derivatives(None if dx is None else public(dx), [*map(public, state)], params and [*map(public, params)])

    def _division(self, limit: int) -> tuple[Division, int]:
        """The time loop's division, with the product for all other gradients as its input's, and their threads.

        Backwards, the loop is that of one layer with no input, whose team exchanges every gate and not only h.
        """
        work, products, rows = self.planner.work, self.planner.products, self.extent[2]
        plain = products[0][0]
        loop = self.planner._replace(
            work=work._replace(layers=1, input_widths=(0, 0), state_width=work.columns),
            products=tuple(pair for pair in products if pair[0] == plain),
        )
        division = loop.choose(*self.extent, limit)
        tiles = rows >= TILE_ROWS and any(Product.TILE in pair for pair in products)
        per_row = work.directions * (work.recurrent_weights + 2 * work.columns * work.input_widths[0])
        alone = rows * per_row * RATES.vector / work.lanes / RATES.clock  # the first layer's large products, in seconds
        threads = max(division.teams * division.team_size, min(math.ceil(alone / THREAD_SECONDS), limit))
        seconds = work.layers * (division.seconds + alone / threads)
        return division._replace(input_product=Product.TILE if tiles else plain, seconds=seconds), threads
