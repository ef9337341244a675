"""Recurrent weights in the order in which the threads of cuda_src/product.cuh load them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnkit.cuda import dtypes
from rnnkit.cuda.fused.layout import TILE, Layout, Tiling
from rnnkit.cuda.split import split

LOW_SCALE = 2048  # as in cuda_src/product.cuh


def encode(weights: NDArray[Any], dtype: str) -> tuple[NDArray[np.uint16], NDArray[Any]]:
    """A stage's [gates, units, depth] as 16-bit parts [parts, gates, units, depth], and each unit's scale."""
    if dtype != "float32":
        return dtypes.encode(weights, dtype).view(np.uint16)[None], np.ones(weights.shape[1], np.float32)
    high, low, scales = split(weights, (0, 2), LOW_SCALE)
    return np.stack([high, low]).view(np.uint16), scales


def pack(layout: Layout, stages: list[NDArray[np.uint16]]) -> NDArray[np.uint16]:
    """One direction's encoded stages as [blocks, the stages' fragments * threads * 8]."""
    return np.hstack([_pack_stage(layout, *each) for each in zip(layout.tilings, stages, strict=True)])


def _pack_stage(layout: Layout, tiling: Tiling, encoded: NDArray[np.uint16]) -> NDArray[np.uint16]:
    parts, gates, units, depth = encoded.shape
    blocks = layout.team.blocks
    row_warps = layout.team.product_warps // tiling.depth_warps
    full_depth = tiling.depth_warps * tiling.depth_tiles * TILE
    by_unit = np.zeros((parts, blocks * tiling.units, gates, full_depth), np.uint16)
    by_unit[:, :units, :, :depth] = encoded.swapaxes(1, 2)
    by_block = np.zeros((parts, blocks, row_warps * tiling.row_tiles * TILE, full_depth), np.uint16)
    by_block[:, :, : tiling.units * gates] = by_unit.reshape(parts, blocks, -1, full_depth)
    # Lane 4g + q has rows 2g + p and depths 4q + 2h + j of a tile, in the order h, p, j. One word holds both j.
    axes = (parts, blocks, row_warps, tiling.row_tiles, 8, 2, tiling.depth_warps, tiling.depth_tiles, 4, 2)
    words = np.einsum("sbRmgpDkqh->bkmsRDgqhp", by_block.view(np.uint32).reshape(axes))
    packed: NDArray[np.uint16] = np.ascontiguousarray(words).reshape(blocks, -1).view(np.uint16)
    return packed
