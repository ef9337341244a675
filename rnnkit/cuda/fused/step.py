"""A single step of a few sequences, as in streaming: one launch of cuda_src/step.cu for each layer, and no scratch."""

from rnnkit.batch import Batch
from rnnkit.cuda import dtypes, kernel, memory
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.fused.layout import LANES, Shape, ceil
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.sequences import DeviceBatch
from rnnkit.cuda.stack import LAYER_FIELDS, Directions, Program, Stack, layer_macros
from rnnkit.network import Config, Stage

_WARPS = 4
_MOST_WORK = 2**23  # multiplications in a layer; with more, it pays to share each weight among the sequences
_LEAST_WORK = 512  # of a unit: a warp takes as long for less


def most_sequences(config: Config, stages: list[Stage]) -> int:
    """That a single step may have to be run this way."""
    if len(stages) > 1 or config.directions > 1 or config.reverse:
        return 0
    gates, units, depth, _ = Shape.of(stages[0])
    return _MOST_WORK // (units * max(gates * (max(config.input_size, units) + depth), _LEAST_WORK))


class StepKernel:
    """With each layer's recurrent weights, in the order of the input's."""

    def __init__(self, device: Device, config: Config, layers: list[Directions]) -> None:
        function = kernel.function(device, "step.cu", "step", **layer_macros(config, layers[0][0]))
        self.launch = Kernel(function, f"{LAYER_FIELDS}3Pi", LANES * _WARPS).launch
        by_unit = (directions[0][0].recurrent.swapaxes(0, 1) for directions in layers)
        self.weights = [memory.constant(device, dtypes.encode(each, config.dtype)) for each in by_unit]


class StepProgram(Program):
    def __init__(self, stack: Stack, batch: Batch, step_kernel: StepKernel) -> None:
        super().__init__(stack, batch)
        config = stack.config
        self._kernel, self._grid = step_kernel, (ceil(config.hidden_size, _WARPS), batch.size, 1)
        self._state_bytes = batch.size * config.hidden_size * DTYPES[config.dtype].size
        self._layers = [
            (parameters.pointer, product.weights.pointer, recurrent.pointer, product.depth)
            for parameters, product, recurrent in zip(
                stack.parameters, stack.products, step_kernel.weights, strict=True
            )
        ]

    def run(self, stream: int, scratch: int, batch: DeviceBatch, pointers: tuple[int, ...]) -> None:
        x, h0, c0, _, y, h, c, cells = pointers
        at = 0
        for parameters, input_weights, recurrent_weights, input_size in self._layers:
            states = (h0 and h0 + at, c0 and c0 + at, h + at, c and c + at)
            own = (x, input_weights, recurrent_weights, input_size)
            self._kernel.launch(stream, self._grid, *batch, 0, 0, parameters, *states, y, cells, *own)
            x, at = h + at, at + self._state_bytes  # each layer overwrites y and cells, so the next one reads h
