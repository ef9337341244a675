"""Several layers merged into one, which then runs in a single call."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rnnkit import default_state
from rnnkit.layer import Layer


def bidirectional[LayerT: Layer](forward: LayerT, backward: LayerT) -> LayerT:
    """One bidirectional layer from two single ones. `backward` runs in reverse, whether or not it was made so."""
    named = {"forward": forward, "backward": backward}
    _check_cells(named)
    for name, layer in named.items():
        if layer.options["num_layers"] != 1 or layer.options["bidirectional"]:
            raise ValueError(f"{name}: expected one layer in one direction, got {layer!r}; merge each pair, then stack")
    if forward.options["reverse"]:
        raise ValueError("forward: expected reverse=False, got reverse=True")
    activations = [name for name in forward.options if name.endswith("activation")]
    options = _shared_options(named, free=["reverse", *activations])
    options |= {name: [forward.options[name], backward.options[name]] for name in activations}
    weights = forward.state_dict() | {f"{key}_reverse": value for key, value in backward.state_dict().items()}
    return _merged([forward, backward], weights, options | {"bidirectional": True})


def stack[LayerT: Layer](layers: Iterable[LayerT]) -> LayerT:
    """One layer that runs `layers` in order, each on the output of the one before."""
    if not np.iterable(layers):
        raise TypeError(f"layers: expected a list of layers, got {type(layers).__name__}")
    named = {f"layers[{i}]": layer for i, layer in enumerate(layers)}
    if not named:
        raise ValueError("layers: expected at least one, got none")
    _check_cells(named)
    options = _shared_options(named, free=["input_size", "num_layers"])
    width = (options.get("proj_size") or options["hidden_size"]) * (2 if options["bidirectional"] else 1)
    weights, depth = {}, 0
    for name, layer in named.items():
        if depth and layer.options["input_size"] != width:
            raise ValueError(
                f"{name}: expected input_size={width}, the output below, got {layer.options['input_size']}"
            )
        for key, value in layer.state_dict().items():
            parameter, _, ending = key.rpartition("_l")
            index, separator, direction = ending.partition("_")
            weights[f"{parameter}_l{depth + int(index)}{separator}{direction}"] = value
        depth += layer.options["num_layers"]
    return _merged(list(named.values()), weights, options | {"num_layers": depth})


def _merged[LayerT: Layer](layers: list[LayerT], weights: dict[str, Any], options: dict[str, Any]) -> LayerT:
    merged = layers[0].from_state_dict(weights, **options)
    defaults, configs = [layer._default_state for layer in layers], [layer._config for layer in layers]
    merged._default_state = default_state.joined(defaults, configs)
    return merged


def _check_cells[LayerT: Layer](named: dict[str, LayerT]) -> None:
    first = next(iter(named.values()))
    for name, layer in named.items():
        if not isinstance(layer, Layer):
            raise TypeError(f"{name}: expected an rnnkit layer, got {type(layer).__name__}")
        if layer._cell_class() is not first._cell_class():
            raise TypeError(f"{name}: expected {type(first).__name__}, like the first, got {type(layer).__name__}")


def _shared_options[LayerT: Layer](named: dict[str, LayerT], free: list[str]) -> dict[str, Any]:
    """The first layer's options, if the others differ only in those named `free`, and in their seeds."""
    first = next(iter(named.values())).options
    for name, layer in named.items():
        for option, value in layer.options.items():
            if option not in (*free, "seed") and value != first[option]:
                raise ValueError(f"{name}: expected {option}={first[option]!r}, like the first, got {value!r}")
    return first
