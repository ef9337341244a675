"""Random layers and batches for the sweeps. Sizes are drawn evenly on a logarithmic scale."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads import Workload

INTERFACES = ("call", "step", "vjp", "module", "module training")
ALL, TORCH, ONNX = ("torch", "onnxruntime", "openvino"), ("torch",), ("onnxruntime",)
VARIANTS: list[tuple[str, dict[str, Any], tuple[str, ...]]] = [  # each with the peers that have it
    *[("LSTM", {}, ALL)] * 4,
    *[("GRU", {}, ALL)] * 3,
    ("RNN", {}, ALL),
    ("RNN", {"activation": "relu"}, TORCH + ONNX),
    ("LSTM", {"bias": False}, ALL),
    ("LSTM", {"proj_size": None}, TORCH),
    ("LSTM", {"peepholes": True}, ONNX),
    ("LSTM", {"coupled_gates": True}, ONNX),
    ("LSTM", {"clip": 3.0, "gate_activation": "hard_sigmoid"}, ONNX),
    ("GRU", {"reset_after": False}, (*ONNX, "openvino")),
]


class Case(NamedTuple):
    interface: str
    workload: Workload
    peers: tuple[str, ...]  # that have its variant and dtype on the CPU

    @property
    def trains(self) -> bool:
        return self.interface in ("vjp", "module training")


class Limits(NamedTuple):
    """Beyond any of these a call takes too long to time. They count padding too."""

    flops: float
    elements: float  # of the input and output
    weights: float
    steps: float  # of all layers and directions
    training_steps: float

    def allow(self, case: Case) -> bool:
        workload = case.workload.without_lengths()
        elements = workload.lengths().sum() * (workload.input_size + workload.directions * workload.hidden_size)
        steps = workload.lengths()[0] * workload.num_layers * workload.directions
        sizes_fit = workload.flops() < self.flops and elements < self.elements and workload.weights() < self.weights
        return bool(sizes_fit and steps <= (self.training_steps if case.trains else self.steps))


def cases(seed: int, dtypes: dict[str, float], wanted: Callable[[Case], bool]) -> Iterator[Case]:
    """One for each interface in turn. `dtypes` has the share of each but float32."""
    random = np.random.default_rng(seed)
    for interface in itertools.cycle(INTERFACES):
        yield next(filter(wanted, (_draw(random, interface, dtypes) for _ in itertools.count())))


def _draw(random: np.random.Generator, interface: str, dtypes: dict[str, float]) -> Case:
    def size(least: int, most: int) -> int:
        return round(least * (most / least) ** random.random())

    cell, options, peers = VARIANTS[random.integers(len(VARIANTS))]
    hidden, batch, steps = size(4, 2048), size(1, 4096), size(2, 10_000)
    if interface == "step" or (interface == "module" and random.random() < 0.1):
        steps = 1
    if "proj_size" in options:
        options = {"proj_size": size(1, hidden - 1)}
    dtype = [*dtypes, "float32"][np.cumsum([*dtypes.values()]).searchsorted(random.random())]
    if dtype != "float32":
        options, peers = options | {"dtype": dtype}, tuple(peer for peer in peers if peer == "torch")
    form = "dense" if steps == 1 or batch == 1 else random.choice(["dense", "dense", "skewed", "sentences"])
    workload = Workload(
        interface,
        cell,
        size(1, 2048),
        hidden,
        batch,
        steps if form == "dense" else None,
        int(random.choice([1, 1, 2, 3])),
        steps > 1 and random.random() < 0.35,
        options,
        steps if form == "skewed" else None,
    )
    return Case(interface, workload, peers)
