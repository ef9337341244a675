"""The layers of a forward stack side by side, each a piece of time behind the one below, for few and long sequences."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rnnkit.batch import Batch
from rnnkit.cuda import memory
from rnnkit.cuda.driver import cu
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.fused.tiers import Tiers
from rnnkit.cuda.memory import ceil
from rnnkit.cuda.parameters import Addresses
from rnnkit.cuda.program import Layers, Program, States
from rnnkit.cuda.script import Stream
from rnnkit.cuda.sequences import DeviceBatch
from rnnkit.cuda.stack import Stack, Steps
from rnnkit.network import Config

_STEP_MULTIPLE = 8  # so that every piece's rows start as well aligned as the first
_PIECES = (2, 3, 4, 6, 8, 12, 16, 24, 32)
# Microseconds for one piece of one layer: beside its steps on the GPU, and on the host.
_ON_DEVICE, _ON_HOST = 35, 40
_NEW_STREAM = 25  # microseconds
_LEAST_GAIN = 1.15


def piece_steps(config: Config, batch: Batch, tiers: Tiers) -> int:
    """The steps in a piece, or 0 if the layers should run one after another."""
    layers, in_order = config.num_layers, batch.all_equal and (batch.layout == "time_major" or batch.size == 1)
    if layers == 1 or config.directions > 1 or config.reverse or not in_order or batch.steps <= _STEP_MULTIPLE:
        return 0
    alone, together = tiers.step_microseconds(batch), tiers.step_microseconds(batch, layers)

    def microseconds(steps: int) -> float:
        pieces, each = ceil(batch.steps, steps), steps * together + _ON_DEVICE
        return (pieces - 1) * max(each, layers * _ON_HOST) + layers * each + (layers - 1) * _NEW_STREAM

    steps = min((memory.aligned(ceil(batch.steps, count), _STEP_MULTIPLE) for count in _PIECES), key=microseconds)
    return steps if microseconds(steps) * _LEAST_GAIN < layers * (batch.steps * alone + _ON_DEVICE) else 0


class WavefrontProgram(Program):
    """Each layer has its own stream and scratch, and carries its state from piece to piece in the final one."""

    has_one_stream = False

    def __init__(self, stack: Stack, batch: Batch, steps: Steps, piece: int) -> None:
        super().__init__(stack, batch)
        self._layers, self._states = Layers(stack, piece * batch.size, steps), States(stack.config, batch)
        self._piece, self._layer_bytes = piece, memory.aligned(self._layers.scratch_bytes + self._layers.results_bytes)
        self.scratch_bytes = stack.config.num_layers * self._layer_bytes

    def run(
        self, stream: Stream, weights: Addresses, scratch: int, batch: DeviceBatch, pointers: tuple[int, ...]
    ) -> None:
        assert isinstance(stream, int)
        config, layers, (x, h0, c0, resets, y, h, c, cells) = self.stack.config, self._layers, pointers
        item_size, last = DTYPES[config.dtype].size, config.num_layers - 1
        rooms = range(scratch, scratch + self.scratch_bytes, self._layer_bytes)
        with _branches(stream, last) as (others, event):
            streams = [stream, *others]
            ready = [layers.prepare(own, index, weights, rooms[index]) for index, own in enumerate(streams)]
            for first in range(0, batch.steps, self._piece):
                row, steps = first * batch.size, min(self._piece, batch.steps - first)
                part = batch._replace(steps=steps, resets=resets and resets + row)
                below, own_y = x + row * config.input_size * item_size, y + row * config.output_size * item_size
                own_cells = cells and cells + row * config.hidden_size * item_size
                for index, (own, room) in enumerate(zip(streams, rooms, strict=True)):
                    if index:
                        _follow(own, streams[index - 1], event)
                    arrays = (*self._states.of_layer(index, h0, c0, h, c), own_y, own_cells * (index == last), 0, 0)
                    results = room + layers.scratch_bytes
                    layers.run(own, index, ready[index], room, part, steps * batch.size, below, results, *arrays)
                    below = own_y
                h0, c0 = h, c


@contextmanager
def _branches(stream: int, count: int) -> Iterator[tuple[list[int], Any]]:
    """Streams that leave `stream` and join it again, and an event. They are the call's own, as a capture needs."""
    with ExitStack() as afterwards:
        event, branches = cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING), []
        afterwards.callback(cu.cuEventDestroy, event)
        for _ in range(count):
            branches.append(branch := int(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))
            afterwards.callback(cu.cuStreamDestroy, branch)  # its work goes on
            _follow(branch, stream, event)
            afterwards.callback(_follow, stream, branch, event)
        yield branches, event


def _follow(stream: int, other: int, event: Any) -> None:
    cu.cuEventRecord(event, other)
    cu.cuStreamWaitEvent(stream, event, 0)
