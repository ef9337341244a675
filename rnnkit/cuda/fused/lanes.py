"""The tier for narrow layers, in which a few lanes hold each unit's weights (cuda_src/lanes.cuh).

The registers are estimates, and the cycles are fitted on Hopper.
"""

import functools
from typing import NamedTuple

from rnnkit.batch import Batch
from rnnkit.cuda import kernel
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.fused.layout import LANES, REGISTERS
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.macros import LAYER_FIELDS, arithmetic_dtype, layer_macros
from rnnkit.cuda.memory import aligned, ceil
from rnnkit.cuda.parameters import STAGE_FIELDS, Shape
from rnnkit.cuda.preparation import Ready
from rnnkit.cuda.script import Stream
from rnnkit.cuda.stack import Steps
from rnnkit.network import Network

_SCHEDULERS = 4
_MOST_THREADS, _MOST_REGISTERS = 512, 255


class Group(NamedTuple):
    """The threads that take one sequence."""

    shapes: tuple[Shape, ...]
    words: int  # registers for a number
    backwards: bool
    shares: int  # lanes for each unit
    ahead: int  # steps that are loaded together

    @property
    def size(self) -> int:
        lanes = self.shapes[0].units * self.shares
        return aligned(lanes, LANES) if lanes > LANES else 1 << (lanes - 1).bit_length()

    @property
    def block_threads(self) -> int:
        return self.size if self.size > LANES else LANES * _SCHEDULERS

    @property
    def shared_bytes(self) -> int:
        """Through which the weights pass."""
        return 0 if self.backwards else 4 * self.words * max(each.units * (each.depth | 1) for each in self.shapes)

    def weights(self, shape: Shape) -> int:
        """A lane's registers for them."""
        depth = self.words * (shape.units if self.backwards else shape.depth)
        return shape.gates * (depth if self.shares == 1 else 4 * ceil(depth, 4 * self.shares))

    @property
    def registers(self) -> int:
        total = 12 + 18 * self.words
        for shape in self.shapes:
            each_step = 3 * shape.gates + 7 if self.backwards else 2 * shape.gates
            total += self.weights(shape) + self.words * (2 * shape.gates + self.ahead * each_step) + 4 * self.ahead
        return total

    def cycles(self, warps: int) -> float:
        """For a step, with so many warps on each scheduler."""
        rounds, waiting, issuing = self.shares.bit_length() - 1, 0.0, 0.0
        for shape in self.shapes:
            product = self.weights(shape)
            loads, sums = (product / 4, 1) if self.backwards else (product / 4 / shape.gates, shape.gates)
            issuing += 50 + 0.75 * product + loads * (5 if self.shares <= 2 else 14) + 2.3 * rounds * sums
            waiting += (70 + 60 * shape.gates) * (1 if self.words == 1 else 4)
        return waiting + issuing * warps

    @property
    def usual_cycles(self) -> float:
        """Mostly those of one sequence on each multiprocessor, but also of a few."""
        one, few = (self.cycles(ceil(count * self.size, LANES * _SCHEDULERS)) for count in (1, 4))
        return 0.85 * one + 0.15 * few

    def macros(self) -> dict[str, object]:
        return {"SHARES": self.shares, "GROUP": self.size, "THREADS": self.block_threads, "AHEAD": self.ahead}


@functools.cache
def choose_group(shapes: tuple[Shape, ...], words: int, backwards: bool) -> Group | None:
    """The quickest that has registers enough, if any."""

    def fits(group: Group) -> bool:
        each = min(_MOST_REGISTERS, REGISTERS // aligned(group.block_threads, LANES * _SCHEDULERS) // 8 * 8)
        return group.size <= _MOST_THREADS and group.registers <= each

    groups = (Group(shapes, words, backwards, shares, ahead) for shares in (1, 2, 4, 8) for ahead in (4, 2))
    return min(filter(fits, groups), key=lambda group: group.usual_cycles, default=None)


def group_of(network: Network, backwards: bool) -> Group | None:
    return choose_group(Shape.of_stages(network), DTYPES[arithmetic_dtype(network.config)].size // 4, backwards)


class Lanes:
    """A layer's kernel, compiled and loaded. The device's context must be current."""

    def __init__(self, device: Device, network: Network, group: Group, records: bool, packed: bool) -> None:
        file = "lane_gradients.cu" if group.backwards else "lane_recurrence.cu"
        macros = layer_macros(network, records, packed) | group.macros()
        function = kernel.function(device, file, "lane_recurrence", **macros)
        fields = LAYER_FIELDS + STAGE_FIELDS * network.config.directions * len(group.shapes)
        self._kernel = Kernel(function, fields, group.block_threads, group.shared_bytes)
        self._group, self._directions = group, network.config.directions
        self._block_sequences = group.block_threads // group.size
        self.cycles = functools.lru_cache(1024)(self._find_cycles)
        self._multiprocessors, self._resident = device.multiprocessors, self._kernel.blocks_per_multiprocessor()

    def _find_cycles(self, sequences: int, directions: int) -> float:
        """For one step of them all."""
        group = self._group
        blocks = ceil(directions * ceil(sequences, self._block_sequences), self._multiprocessors)
        warps = ceil(min(blocks, self._resident) * group.block_threads, LANES * _SCHEDULERS)
        return group.cycles(warps) * max(1, blocks / self._resident)

    def describe(self, batch: Batch, layers: int) -> tuple[str, str]:
        return "lanes", f"threads for each sequence: {self._group.size}"

    def steps(self, batch: Batch, layers: int = 1) -> Steps:
        wanted = ceil(batch.size, self._block_sequences)
        grid = (min(wanted, ceil(self._multiprocessors * self._resident, self._directions)), self._directions, 1)
        launch = self._kernel.launch

        def queue(stream: Stream, ready: Ready, layer: tuple[int, ...], workspace: int, scratch: int) -> None:
            launch(stream, grid, *layer, *ready.stages)

        return Steps(queue, 0, None)
