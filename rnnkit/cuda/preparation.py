"""Brings a layer's parameters from PyTorch's layout into the forms that its kernels take, on the device.

A network with its own weights does this once. A call that brings weights does it for the forms that it uses.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from rnnkit.cuda import kernel, memory
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.input_product import InputProduct, Weights
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.macros import MAX_CONSTANTS, MAX_GATES, arithmetic_dtype, layer_macros
from rnnkit.cuda.parameters import Places
from rnnkit.cuda.script import Stream
from rnnkit.network import Network

_THREADS = 128


class Form(Protocol):
    """An order in which a time loop reads one layer's recurrent weights."""

    size: int  # bytes

    def write(self, stream: Stream, stages: list[int], unit_scales: int, target: int) -> None:
        """`stages` is what Places.of_layer gives."""


class Ready(NamedTuple):
    """One layer's weights. Forms that were not asked for are 0, or missing."""

    stages: list[int]  # as from Places.of_layer
    parameters: int  # as in cuda_src/layer.cuh
    unit_scales: int  # as in cuda_src/arrange.cu
    input: Weights
    recurrent: Mapping[Form, int]


class Arranger:
    def __init__(self, device: Device, network: Network, places: Places) -> None:
        config, stages = network.config, len(network.layout)
        function = kernel.function(device, "arrange.cu", "arrange", THREADS=_THREADS, **layer_macros(network))
        self.launch = Kernel(function, f"{places.fields}3P2i", _THREADS, shared=4 * _THREADS // 32).launch
        self.grid, units = (
            (config.hidden_size, config.directions, stages),
            config.hidden_size * config.directions * stages,
        )
        self.sizes = (units * (MAX_GATES + MAX_CONSTANTS) * DTYPES[arithmetic_dtype(config)].size, 4 * units)


class Preparation:
    """Of one layer, in `size` bytes. Without a product, the input weights stay where they are."""

    def __init__(
        self, arranger: Arranger, forms: Sequence[Form], product: InputProduct | None = None, splits: bool = False
    ) -> None:
        self._arranger, self._forms, self._product = arranger, forms, product
        self._split = product.split if product and splits else None
        input_sizes = (product.weights_bytes if product else 0, self._split.weights_bytes if self._split else 0)
        *self._starts, self.size = memory.lay_out(*arranger.sizes, *input_sizes, *(form.size for form in forms))

    def run(self, stream: Stream, stages: list[int], target: int) -> Ready:
        arranger, product = self._arranger, self._product
        if not (product or self._forms):
            return Ready(stages, 0, 0, Weights(stages, 0, 0), {})
        parameters, scales, input, split, *recurrent = [target + start for start in self._starts]
        input, *depths = (input, product.depth, product.padded_depth) if product else (0, 0, 0)
        arranger.launch(stream, arranger.grid, *stages, parameters, scales, input, *depths)
        if self._split:
            self._split.split(stream, input, split)
        written = dict(zip(self._forms, recurrent, strict=True))
        for form, pointer in written.items():
            form.write(stream, stages, scales, pointer)
        return Ready(stages, parameters, scales, Weights(stages, input, split if self._split else 0), written)
