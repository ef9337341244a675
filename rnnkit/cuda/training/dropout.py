"""Dropout between layers, with the CPU's mask (cuda_src/dropout.cu)."""

from rnnkit.cuda import kernel
from rnnkit.cuda.device import Device
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.macros import layer_macros
from rnnkit.cuda.script import Stream
from rnnkit.cuda.sequences import BATCH_FIELDS, DeviceBatch
from rnnkit.engine import Dropout
from rnnkit.network import Network

_WARPS = 8


class Dropper:
    def __init__(self, device: Device, network: Network) -> None:
        self._device, self._network = device, network
        self._kernel: Kernel | None = None

    def run(self, stream: Stream, batch: DeviceBatch, rows: int, dropout: Dropout, layer: int, target: int) -> None:
        """Apply a layer's mask to its output, or to the gradient of that."""
        if not dropout.probability:
            return
        if self._kernel is None:
            function = kernel.function(self._device, "dropout.cu", "dropout", **layer_macros(self._network))
            self._kernel = Kernel(function, f"{BATCH_FIELDS}PdQ2i", 32 * _WARPS)
        warps = -(-rows // batch.size)  # of a sequence
        grid = (-(-warps * batch.size // _WARPS), self._network.config.directions, 1)
        self._kernel.launch(stream, grid, *batch, target, *dropout, layer, warps)
