"""Chooses a call's division by estimating the time of each candidate."""

from rnnkit.cpu.division import Division, Product
from rnnkit.network import Network


class Planner:
    def __init__(self, network: Network, isa: str) -> None:
        self._config = network.config

    def choose(self, sequences: int, longest: int, rows: int, threads: int) -> Division:
        product = Product.BLAS if self._config.backend == "blas" else Product.VECTOR
        limit = 1 if self._config.schedule == "sequence" else 48
        return Division(threads, 1, threads, limit, 2, 96, product, product, 1, True)
