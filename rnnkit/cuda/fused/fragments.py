"""Recurrent weights in the order in which the threads of one layout load them (cuda_src/fragments.cu)."""

from rnnkit.cuda import kernel
from rnnkit.cuda.device import Device
from rnnkit.cuda.fused.layout import FRAGMENT_BYTES, LANES, Layout
from rnnkit.cuda.kernel import Kernel
from rnnkit.cuda.macros import layer_macros
from rnnkit.cuda.parameters import STAGE_FIELDS
from rnnkit.cuda.script import Stream
from rnnkit.network import Network


class Fragments:
    """A preparation.Form. Those of one layout are equal, whichever kernel loads them."""

    def __init__(self, device: Device, network: Network, layout: Layout) -> None:
        team, directions, stages = layout.team, network.config.directions, len(layout.tilings)
        parts, fragments, threads = [], 0, LANES * team.product_warps
        for tiling in layout.tilings:
            parts += [tiling.units, tiling.depth_warps, tiling.row_tiles, tiling.depth_tiles, fragments]
            fragments += tiling.fragments(layout.split)
        self._layout = layout
        self.size = directions * team.blocks * fragments * threads * FRAGMENT_BYTES
        self._constants = (*parts, team.blocks, fragments, layout.backwards)
        self._grid = (
            max(each.row_tiles * each.depth_tiles for each in layout.tilings),
            team.blocks,
            directions * stages,
        )
        function = kernel.function(device, "fragments.cu", "fragments", **layer_macros(network))
        self._kernel = Kernel(function, f"{STAGE_FIELDS * directions * stages}2P{len(self._constants)}i", threads)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fragments) and self._layout == other._layout

    def __hash__(self) -> int:
        return self.size

    def write(self, stream: Stream, stages: list[int], unit_scales: int, target: int) -> None:
        self._kernel.launch(stream, self._grid, *stages, unit_scales, target, *self._constants)
