"""A layer's parameters: drawing them, and taking them from a state dict."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnkit import arrays
from rnnkit.network import Config, Shapes, Weights


def draw(config: Config, shapes: Shapes, seed: int | None) -> Weights:
    """PyTorch's initialisation: uniform within 1 / sqrt(hidden_size)."""
    random, bound = np.random.default_rng(seed), 1 / math.sqrt(config.hidden_size)
    return {key: _stored(random.uniform(-bound, bound, shape), config.dtype) for key, shape in shapes.items()}


def take(config: Config, shapes: Shapes, weights: object) -> Weights:
    """Private copies of a state dict's arrays, if every one of them fits."""
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights: expected a mapping of names to arrays, got {type(weights).__name__}")
    faults = [f"missing {key}" for key in shapes if key not in weights]
    faults += [f"unexpected {key}" for key in weights if key not in shapes]
    given = {key: arrays.as_array(f"weights[{key!r}]", weights[key]) for key in shapes if key in weights}
    for key, array in given.items():
        if tuple(array.shape) != shapes[key]:
            faults.append(f"{key}: expected shape {shapes[key]}, got {tuple(array.shape)}")
        elif arrays.dtype_kind(array) not in "fiu":
            faults.append(f"{key}: expected real numbers, got dtype {array.dtype}")
    if faults:
        raise ValueError(f"weights do not fit the layer: {'; '.join(faults)}")
    return {key: _stored(arrays.to_numpy(array), config.dtype) for key, array in given.items()}


def _stored(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """A read-only copy rounded to `dtype`. NumPy has no bfloat16, so those values are kept in float32."""
    stored = np.array(array, "float32" if dtype == "bfloat16" else dtype, order="C")
    if dtype == "bfloat16":
        bits = stored.view(np.uint32)
        nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
        stored = np.where(np.isnan(stored), stored, nearest_even.view(np.float32))
    stored.flags.writeable = False
    return stored
