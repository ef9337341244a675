"""A network's parameters on the device, in PyTorch's layout: a layer's own, or those that a call brings."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from rnnkit.arrays import Array
from rnnkit.cuda import dtypes, memory
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.memory import Memory
from rnnkit.cuda.queue import Queue, TorchQueue
from rnnkit.network import Gates, Network, StageLayout

type Addresses = Sequence[int]  # of dense parameters or their gradients, in state-dict order, and then a 0

STAGE_FIELDS = "5Pq"  # StageWeights in cuda_src/weights.cuh
RECURRENT, INPUT, FIRST_BIAS, SECOND_BIAS, CONSTANTS, _, FIELD_COUNT = range(7)


class Shape(NamedTuple):
    """Of a stage."""

    gates: int
    units: int
    depth: int
    constants: int

    @classmethod
    def of_stages(cls, network: Network) -> tuple[Self, ...]:
        stages = network.layout
        return tuple(
            cls(stage.recurrent.size, stage.units, stages[i - 1].units, stage.constants.size if stage.constants else 0)
            for i, stage in enumerate(stages)
        )


class Places:
    """Where each layer's stages lie in the parameters."""

    def __init__(self, network: Network) -> None:
        config, item_size = network.config, DTYPES[network.config.dtype].size

        def place(layer: int, direction: int, stage: StageLayout, gates: Gates | None) -> tuple[int, int]:
            if gates is None:
                return -1, 0
            parameter, offset, _ = network.place(layer, direction, stage, gates)
            return parameter, offset * item_size

        def fields(layer: int, direction: int, stage: StageLayout) -> list[tuple[int, int]]:
            first_bias, second_bias = stage.biases or (None, None)
            each = (stage.recurrent, stage.input, first_bias, second_bias, stage.constants)
            return [
                *(place(layer, direction, stage, gates) for gates in each),
                (-1, second_bias.size if second_bias else 0),
            ]

        passes = [(direction, stage) for direction in range(config.directions) for stage in network.layout]
        self.fields = STAGE_FIELDS * len(passes)  # LayerWeights in cuda_src/weights.cuh
        self._layers = [
            [field for each in passes for field in fields(layer, *each)] for layer in range(config.num_layers)
        ]

    def of_layer(self, layer: int, addresses: Addresses) -> list[int]:
        """The values of `fields`: FIELD_COUNT for each stage of each direction."""
        return [addresses[parameter] + offset for parameter, offset in self._layers[layer]]


def sizes(network: Network) -> list[int]:
    """Of the parameters, in bytes."""
    return [math.prod(shape) * DTYPES[network.config.dtype].size for shape in network.shapes.values()]


def upload(device: Device, network: Network) -> tuple[Memory, Addresses]:
    assert network.weights is not None
    dtype = network.config.dtype
    *starts, size = memory.lay_out(*sizes(network))
    joined = np.zeros(size, np.uint8)
    for start, parameter in zip(starts, network.weights.values(), strict=True):
        encoded = dtypes.encode(parameter, dtype).reshape(-1).view(np.uint8)
        joined[start : start + encoded.size] = encoded
    uploaded = memory.constant(device, joined)
    return uploaded, [*(uploaded.pointer + start for start in starts), 0]


def read(queue: Queue, network: Network, weights: Sequence[Array] | None) -> Addresses:
    """A call's weights, in place if they are dense and of the layer's dtype. Empty for a network with its own."""
    if network.weights is not None:
        return ()
    if isinstance(queue, TorchQueue) and (found := queue.addresses(weights, network.shape_list, network.config.dtype)):
        return found
    if weights is None or len(weights) != len(network.shapes):
        raise ValueError(f"weights: expected {len(network.shapes)} arrays, got {weights and len(weights)}")
    addresses, dtype = [], network.config.dtype
    for (key, shape), weight in zip(network.shapes.items(), weights, strict=True):
        if weight.shape != shape:
            raise ValueError(f"{key}: expected shape {shape}, got {tuple(weight.shape)}")
        addresses.append(queue.read(key, weight, dtype, alignment=DTYPES[dtype].size))
    return [*addresses, 0]
