"""A network's weights in cuDNN's one flat buffer."""

from collections.abc import Sequence
from ctypes import byref, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnkit.cuda import dtypes, memory
from rnnkit.cuda.cudnn import api
from rnnkit.cuda.cudnn.descriptors import Algorithm, Rnn, rnn_descriptor
from rnnkit.cuda.cudnn.handle import Handle
from rnnkit.cuda.memory import Memory
from rnnkit.cuda.queue import Queue
from rnnkit.network import Network


def upload(queue: Queue, handle: Handle, rnn: Rnn, network: Network, parts: Sequence[int]) -> Memory:
    """The weights of `rnn`, which is made of these parts (layer * directions + direction) of the network."""
    descriptor = rnn_descriptor(rnn, Algorithm.STANDARD, handle.no_dropout)  # all algorithms have one layout
    unread = api.create("tensor_descriptor"), api.create("tensor_descriptor")
    space = np.zeros(handle.weight_space_size(descriptor), np.uint8)
    with handle.lock, queue.scope():
        base = queue.scratch(space.size)  # cuDNN gives addresses within a device buffer, not offsets
        for place, part in enumerate(parts):
            for index, linear in enumerate(_linear_layers(network, part)):
                addresses = c_void_p(), c_void_p()
                api.call(
                    "GetRNNWeightParams",
                    *(handle.owner.handle, descriptor.handle, place, space.size, base, index),
                    *(unread[0].handle, byref(addresses[0]), unread[1].handle, byref(addresses[1])),
                )
                for address, values in zip(addresses, linear, strict=False):
                    encoded = dtypes.encode(values, rnn.dtype).reshape(-1).view(np.uint8)
                    space[(address.value or 0) - base :][: encoded.size] = encoded
    return memory.constant(queue.device, space)


def _linear_layers(network: Network, part: int) -> list[tuple[NDArray[Any], ...]]:
    """(matrix, bias) of each gate's input side, then of each recurrent side, then an LSTM's (projection,)."""
    config = network.config
    weights, options = network.weights_of(*divmod(part, config.directions)), config.cell_options[0]
    gates = len(weights["weight_hh"]) // config.hidden_size
    linears: list[tuple[NDArray[Any], ...]] = []
    for side in ("ih", "hh"):
        # Zero biases stand in for none, which the persistent algorithms refuse.
        matrix, bias = weights[f"weight_{side}"], weights.get(f"bias_{side}", np.zeros(gates * config.hidden_size))
        by_gate = list(zip(np.split(matrix, gates), np.split(bias, gates), strict=True))
        # Since 1 - sigmoid(a) = sigmoid(-a), these two variants are the plain cell with another second gate.
        if options.coupled_gates or not options.origin_mode:
            matrix, bias = by_gate[0 if options.coupled_gates else 1]
            by_gate[1] = (-matrix, -bias)
        linears += by_gate
    return [*linears, (weights["weight_hr"],)] if config.proj_size else linears
