"""A single step of a few sequences, as in streaming: one launch of cuda_src/step.cu for each layer, and no scratch."""

from rnnkit.batch import Batch
from rnnkit.cuda import kernel
from rnnkit.cuda.device import Device
from rnnkit.cuda.fused.layout import LANES, ceil
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.macros import LAYER_FIELDS, layer_macros
from rnnkit.cuda.parameters import STAGE_FIELDS, Addresses, Shape
from rnnkit.cuda.program import Program, States
from rnnkit.cuda.sequences import DeviceBatch
from rnnkit.cuda.stack import Stack
from rnnkit.network import Network

_WARPS = 4
_MOST_WORK = 2**23  # multiplications in a layer; with more, it pays to share each weight among the sequences
_LEAST_WORK = 512  # of a unit: a warp takes as long for less


def most_sequences(network: Network) -> int:
    """That a single step may have to be run this way."""
    config, stages = network.config, Shape.of_stages(network)
    if len(stages) > 1 or config.directions > 1 or config.reverse:
        return 0
    gates, units, depth, _ = stages[0]
    return _MOST_WORK // (units * max(gates * (max(config.input_size, units) + depth), _LEAST_WORK))


def step_kernel(device: Device, network: Network) -> Kernel:
    function = kernel.function(device, "step.cu", "step", **layer_macros(network, may_be_packed=False))
    return Kernel(function, f"{LAYER_FIELDS}P{STAGE_FIELDS}i", LANES * _WARPS)


class StepProgram(Program):
    def __init__(self, stack: Stack, batch: Batch, step: Kernel) -> None:
        super().__init__(stack, batch)
        config = stack.config
        self._launch, self._grid = step.launch, (ceil(config.hidden_size, _WARPS), batch.size, 1)
        self._states = States(config, batch)
        self._own = self._layers(stack.own.addresses) if stack.own else None

    def run(self, stream: int, weights: Addresses, scratch: int, batch: DeviceBatch, pointers: tuple[int, ...]) -> None:
        x, h0, c0, _, y, h, c, cells = pointers
        for index, layer in enumerate(self._own or self._layers(weights)):
            states = self._states.of_layer(index, h0, c0, h, c)
            self._launch(stream, self._grid, *batch, 0, 0, 0, *states, y, cells, 0, 0, x, *layer)
            x = states[2]  # each layer overwrites y and cells, so the next one reads h

    def _layers(self, weights: Addresses) -> list[list[int]]:
        """Each layer's weights, and the width of its input."""
        of_layer = self.stack.places.of_layer
        return [[*of_layer(index, weights), product.depth] for index, product in enumerate(self.stack.products)]
