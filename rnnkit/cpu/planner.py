"""Chooses a call's division: the candidate with the least estimated time."""

import functools
import itertools
import math
from typing import NamedTuple, Self

import numpy as np

from rnnkit.cpu import costs, isa
from rnnkit.cpu.costs import Candidates, Estimate, Work
from rnnkit.cpu.division import Division, Product
from rnnkit.network import Network

GROUP_LIMIT = 64  # sequences: enough to pay for reading the weights, few enough for their state to stay in cache
CHUNK_ROWS = (32, 96, 256)
TILE_ROWS = 6  # below this the vector unit beats a mostly empty tile
THREAD_TOLL = 0.003  # each further thread must gain this share of the time
RATES = costs.Rates()


class Extent(NamedTuple):
    """A batch's size, rounded so that similar batches share one cached answer."""

    sequences: int
    longest: int
    rows: float  # that are not padding


class Planner(NamedTuple):
    work: Work
    products: tuple[tuple[Product, Product], ...]  # the (input, recurrent) pairs to choose from
    group_limit: int

    @classmethod
    def for_network(cls, network: Network, instruction_set: str) -> Self:
        config, stages = network.config, network.layout
        size = np.dtype(config.dtype).itemsize
        lanes = isa.VECTOR_BYTES[instruction_set] // size
        columns, weights, grains = 0, 0, config.hidden_size
        for stage in stages:
            gates, units, depth = network.place(0, 0, stage, stage.recurrent).shape
            panel_units = 4 // gates * lanes
            stage_columns = lanes * math.ceil(gates * units / lanes)
            weights += stage_columns * depth
            if stage.input is not None:
                columns += stage_columns
                grains = min(grains, math.ceil(units / max(panel_units, 64 // size)))
        widths = (config.input_size, config.output_size)
        work = Work(
            config.num_layers,
            config.directions,
            len(stages),
            size,
            lanes,
            grains,
            columns,
            config.state_widths[0],
            weights,
            widths,
            network.weights is None,
        )
        products = [(Product.BLAS, Product.BLAS) if config.backend == "blas" else (Product.VECTOR, Product.VECTOR)]
        if config.backend != "blas" and instruction_set == "amx" and config.dtype == "float32" and _splits(network):
            products += [(Product.TILE, Product.VECTOR), (Product.VECTOR, Product.TILE), (Product.TILE, Product.TILE)]
        if config.backend != "blas" and work.is_live:
            kinds = (Product.VECTOR, Product.IN_PLACE)
            products = list(itertools.product(kinds, kinds))
        return cls(work, tuple(products), 1 if config.schedule == "sequence" else GROUP_LIMIT)

    def choose(self, sequences: int, longest: int, rows: int, threads: int) -> Division:
        """For a batch with `rows` rows that are not padding."""
        return self.best(self.rounded(sequences, longest, rows), threads)

    @staticmethod
    def rounded(sequences: int, longest: int, rows: int) -> Extent:
        sequences, longest = max(sequences, 1), max(longest, 1)
        fullness = math.ceil(8 * math.sqrt(max(rows, 1) / (sequences * longest))) ** 2 / 64
        sequences, longest = sequences if sequences <= 64 else _coarse(sequences, 4), _coarse(longest, 2)
        return Extent(sequences, longest, fullness * sequences * longest)

    def best(self, extent: Extent, threads: int) -> Division:
        return _best(self, extent, threads)

    def candidates(self, threads: int) -> Candidates:
        return _candidates(self, threads)

    def division(self, options: Candidates, estimate: Estimate, index: int, ragged: bool) -> Division:
        slots, spread, relay, team_size, input, recurrent, chunk_rows = (int(column[index]) for column in options)
        return Division(
            teams=slots * spread,
            team_size=team_size,
            relay=relay,
            groups=int(estimate.groups[index]),
            group_limit=self.group_limit,
            step_cost=float(estimate.step_cost[index]),
            chunk_rows=chunk_rows,
            input_product=Product(input),
            recurrent_product=Product(recurrent),
            tile_rows=TILE_ROWS if ragged else 1,
            streams=bool(estimate.streams[index]),
            from_memory=bool(estimate.from_memory[index]),
            seconds=float(estimate.cycles[index]) / RATES.clock,
        )


@functools.lru_cache(maxsize=4096)
def _best(planner: Planner, extent: Extent, threads: int) -> Division:
    options = planner.candidates(threads)
    estimate = costs.estimate(planner.work, options, *extent, planner.group_limit, RATES)
    tolled = estimate.cycles * (1 + THREAD_TOLL * options.threads)
    return planner.division(options, estimate, int(np.argmin(tolled)), extent.rows < extent.sequences * extent.longest)


@functools.lru_cache(maxsize=64)
def _candidates(planner: Planner, threads: int) -> Candidates:
    work = planner.work
    team_sizes = {
        math.ceil(work.grains / math.ceil(work.grains / size)) for size in range(1, min(threads, work.grains) + 1)
    }
    if planner.products[0][0] == Product.BLAS:
        team_sizes = {1}  # its rounding depends on a product's width, which would depend on the threads granted
    spreads = range(1, 3 if work.directions == 2 else min(work.layers, 8) + 1)
    shapes = [
        (slots, spread, relay, size)
        for size, spread in itertools.product(sorted(team_sizes), spreads)
        if (most := threads // (size * spread))
        for count in range(1, most + 1)
        if count in (most, _coarse(count, 2))
        for slots, relay in dict.fromkeys([(count, 1), (1, count if work.input_widths[0] else 1)])
    ]
    table = [(*shape, *pair, rows) for shape, pair, rows in itertools.product(shapes, planner.products, CHUNK_ROWS)]
    return Candidates(*(np.array(column) for column in zip(*table, strict=True)))


def _splits(network: Network) -> bool:
    """Whether every matrix is far enough inside float32's range for its three bfloat16 parts to add up to it."""
    if network.weights is None:
        return False
    largest = (max(array.max(), -array.min()) for array in network.weights.values() if array.ndim == 2)
    return all(value == 0 or 2**-60 < value < 2**60 for value in largest)


def _coarse(number: int, bits: int) -> int:
    """Rounded up to its leading `bits` binary digits."""
    unit = 1 << max(number.bit_length() - bits, 0)
    return -(-number // unit) * unit
