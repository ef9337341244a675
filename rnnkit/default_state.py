"""The state from which a layer starts when a call gives none."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnkit import arrays
from rnnkit.call import Call, state_parts
from rnnkit.network import Config

# h, and c if the cell has one: each [layers * directions, sequences, width], with one sequence standing for any number
type DefaultState = tuple[NDArray[np.float64], ...]


def take(config: Config, state: Any) -> DefaultState:
    """Private host copies of a state, with or without a batch axis."""
    count, parts = config.num_layers * config.directions, []
    for (name, given), width in zip(state_parts(config, state), config.state_widths, strict=True):
        part = np.array(arrays.to_numpy(arrays.as_real_array(name, given)), np.float64)
        if part.ndim not in (2, 3) or (part.shape[0], part.shape[-1]) != (count, width) or part.size == 0:
            raise ValueError(
                f"{name}: expected shape ({count}, {width}) or ({count}, batch, {width}), got {part.shape}"
            )
        parts.append(part.reshape(count, -1, width))
    sequences = _sequences(parts)
    return tuple(np.broadcast_to(part, (count, sequences, part.shape[2])) for part in parts)


def joined(defaults: list[DefaultState | None], configs: list[Config]) -> DefaultState | None:
    """The default state of a layer merged from several, in their order. One that has none gives zeros."""
    if not any(defaults):
        return None
    sequences = _sequences([default[0] for default in defaults if default])
    return tuple(
        np.concatenate(
            [
                np.broadcast_to(default[i] if default else 0.0, (each.num_layers * each.directions, sequences, width))
                for default, each in zip(defaults, configs, strict=True)
            ]
        )
        for i, width in enumerate(configs[0].state_widths)
    )


def applied(default: DefaultState | None, call: Call) -> Call:
    """`call`, starting from `default` unless it has a state of its own."""
    if default is None or call.state is not None:
        return call
    sequences = default[0].shape[1]
    if sequences not in (1, call.batch.size):
        raise ValueError(
            f"state: expected one to be given, as the layer's default is for {sequences} sequences "
            f"and x has {call.batch.size}, got None"
        )
    parts = default if len(call.state_lead) == 2 else [part[:, 0] for part in default]
    return call._replace(state=tuple(np.broadcast_to(part, (*call.state_lead, part.shape[-1])) for part in parts))


def _sequences(parts: list[NDArray[np.float64]]) -> int:
    sizes = {part.shape[1] for part in parts} - {1}
    if len(sizes) > 1:
        raise ValueError(f"state: expected default states for one batch size, got sizes {sorted(sizes)}")
    return max(sizes, default=1)
