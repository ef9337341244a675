"""A network's weights, and their gradients, in cuDNN's one flat buffer: its weight space."""

import math
from collections.abc import Iterator, Sequence
from ctypes import byref, c_void_p
from typing import NamedTuple

from rnnkit.cuda import kernel, parameters
from rnnkit.cuda.cudnn import api
from rnnkit.cuda.cudnn.descriptors import Algorithm, Rnn, rnn_descriptor
from rnnkit.cuda.cudnn.handle import Handle
from rnnkit.cuda.device import DEFAULT_STREAM, Device
from rnnkit.cuda.driver import cu
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.memory import Memory
from rnnkit.cuda.parameters import Addresses
from rnnkit.cuda.queue import Queue
from rnnkit.network import Network, suffix

_THREADS, _MOST_JOBS, _MOST_BLOCKS = 256, 64, 256


class _Gate(NamedTuple):
    """Of one parameter."""

    parameter: int
    offset: int  # bytes
    elements: int


class WeightSpace:
    """That of `rnn`, which is made of these parts (layer * directions + direction) of the network."""

    def __init__(self, queue: Queue, handle: Handle, rnn: Rnn, network: Network, parts: Sequence[int]) -> None:
        descriptor = rnn_descriptor(rnn, Algorithm.STANDARD, handle.no_dropout)  # all algorithms have one layout
        unread = api.create("tensor_descriptor"), api.create("tensor_descriptor")
        self.size = handle.weight_space_size(descriptor)
        self._places: dict[_Gate, list[int]] = {}  # where each gate goes as it is, and where negated; -1 for nowhere
        with handle.lock, queue.scope():
            base = queue.scratch(self.size)  # cuDNN gives addresses within a device buffer, not offsets
            for place, part in enumerate(parts):
                for index, linear in enumerate(_linear_layers(network, part)):
                    addresses = c_void_p(), c_void_p()
                    api.call(
                        "GetRNNWeightParams",
                        *(handle.owner.handle, descriptor.handle, place, self.size, base, index),
                        *(unread[0].handle, byref(addresses[0]), unread[1].handle, byref(addresses[1])),
                    )
                    for address, (own, source, negated) in zip(addresses, linear, strict=False):
                        self._places.setdefault(own, [-1, -1])
                        self._places.setdefault(source, [-1, -1])[negated] = (address.value or 0) - base
        function = kernel.function(
            queue.device, "differences.cu", "differences", STORED=DTYPES[rnn.dtype].c_name, MOST_JOBS=_MOST_JOBS
        )
        self._launch = Kernel(function, "3Pq" * _MOST_JOBS, _THREADS).launch
        self._blocks = min(_MOST_BLOCKS, -(-max(gate.elements for gate in self._places) // _THREADS))

    def write(self, stream: int, weights: Addresses, space: int) -> None:
        """Zero biases stand in for none, which the persistent algorithms refuse."""
        cu.cuMemsetD8Async(space, 0, self.size, stream)
        jobs: list[int] = []
        for (parameter, offset, count), (plain, negated) in self._places.items():
            if plain >= 0:
                jobs += (space + plain, weights[parameter] + offset, 0, count)
            if negated >= 0:
                jobs += (space + negated, 0, weights[parameter] + offset, count)
        self._run(stream, jobs)

    def at(self, queue: Queue, own: Memory | None, weights: Addresses) -> int:
        """A network's own weights, or else a call's, written to its scratch."""
        if own:
            return own.pointer
        space = queue.scratch(self.size)
        self.write(queue.stream, weights, space)
        return space

    def read_gradients(self, stream: int, space: int, targets: Addresses) -> None:
        jobs: list[int] = []
        for (parameter, offset, count), places in self._places.items():
            jobs += (targets[parameter] + offset, *(space + at if at >= 0 else 0 for at in places), count)
        self._run(stream, jobs)

    def upload(self, device: Device, network: Network) -> Memory:
        """A network's own weights, which any stream may read from now on."""
        _uploaded, addresses = parameters.upload(device, network)
        space = Memory(device, self.size)
        space.share()
        self.write(DEFAULT_STREAM, addresses, space.pointer)
        cu.cuStreamSynchronize(DEFAULT_STREAM)
        return space

    def _run(self, stream: int, jobs: list[int]) -> None:
        for start in range(0, len(jobs), 4 * _MOST_JOBS):
            own = jobs[start : start + 4 * _MOST_JOBS]
            self._launch(stream, (self._blocks, len(own) // 4, 1), *own, *[0] * (4 * _MOST_JOBS - len(own)))


def _linear_layers(network: Network, part: int) -> Iterator[list[tuple[_Gate, _Gate, bool]]]:
    """The matrix and the bias of each gate's input side, then of each recurrent side, then an LSTM's projection.

    Each is that gate of a parameter, the gate that cuDNN gets in its place, and whether negated.
    """
    config, keys, gates = network.config, list(network.shapes), network.layout[0].recurrent.size
    options, ending = config.cell_options[0], suffix(*divmod(part, config.directions))

    def cut(name: str, index: int, pieces: int = gates) -> _Gate:
        count = math.prod(network.shapes[name + ending]) // pieces
        return _Gate(keys.index(name + ending), index * count * DTYPES[config.dtype].size, count)

    for side in ("ih", "hh"):
        names = [f"weight_{side}", f"bias_{side}"][: 1 + config.bias]
        for index in range(gates):
            # Since 1 - sigmoid(a) = sigmoid(-a), these two variants are the plain cell with another second gate.
            negated = index == 1 and (options.coupled_gates or not options.origin_mode)
            source = 0 if negated and options.coupled_gates else index
            yield [(cut(name, index), cut(name, source), negated) for name in names]
    if config.proj_size:
        yield [(cut("weight_hr", 0, 1), cut("weight_hr", 0, 1), False)]
