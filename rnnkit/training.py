"""`Layer.vjp`: a recorded call, and the function from its results' gradients to its arguments'."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from rnnkit import arrays, checks
from rnnkit.arrays import Array
from rnnkit.call import Call
from rnnkit.engine import NO_DROPOUT, Dropout, Recording
from rnnkit.network import Config, Network
from rnnkit.ragged import Ragged

ARGUMENTS = ("x", "state", "params")


class Gradients(NamedTuple):
    """In the library of the call's x, and in the layer's dtype. What `wrt` left out is None."""

    x: Any  # in x's form; 0 in padding
    state: Any  # of the initial state, also if the call was given none
    params: Any  # by state-dict key


def dropout_of(config: Config, training: object, seed: object) -> Dropout:
    seed = None if seed is None else checks.integer("seed", seed, 0)
    if not checks.flag("training", training) or not config.dropout:
        return NO_DROPOUT
    return Dropout(config.dropout, int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]))


class Backward:
    """The gradients of one call. It may be called any number of times, and holds the call's record until dropped."""

    def __init__(self, network: Network, x: Any, call: Call, recording: Recording) -> None:
        self._config, self._keys, self._recording = network.config, network.shapes.keys(), recording
        self._rows_shape, self._state_lead = tuple(call.x.shape[:-1]), call.state_lead
        self._has_cells = call.return_cells
        # A stand-in that keeps x's offsets, and not its memory.
        self._ragged = x.with_data(np.empty((*self._rows_shape, 0))) if isinstance(x, Ragged) else None

    def __call__(
        self, dy: Any = None, dstate: Any = None, dcells: Any = None, wrt: Iterable[str] = ARGUMENTS
    ) -> Gradients:
        """Take the gradients of y, the final state and the cells, each shaped as that result or None for zeros."""
        config, wanted = self._config, _wanted(wrt)
        if dcells is not None and not self._has_cells:
            raise ValueError("dcells: expected None, as vjp was called without return_cells, got an array")
        dx, dinitial, weights = self._recording(
            self._per_step("dy", dy, config.output_size),
            self._per_part(dstate),
            self._per_step("dcells", dcells, config.directions * config.hidden_size),
            "x" in wanted,
            "params" in wanted,
        )
        if dx is not None and self._ragged is not None:
            dx = self._ragged.with_data(dx)
        state = tuple(part if part.ndim == len(self._state_lead) + 1 else part[:, 0] for part in dinitial)
        params = None if weights is None else dict(zip(self._keys, weights, strict=True))
        return Gradients(dx, (state if len(state) == 2 else state[0]) if "state" in wanted else None, params)

    def _per_step(self, name: str, gradient: Any, width: int) -> Array | None:
        if isinstance(gradient, Ragged):
            if self._ragged is None or not np.array_equal(gradient.offsets, self._ragged.offsets):
                raise ValueError(f"{name}: expected the form and the sequences of x, got {gradient!r}")
            gradient = gradient.data
        return self._checked(name, gradient, (*self._rows_shape, width))

    def _per_part(self, dstate: Any) -> tuple[Array | None, ...]:
        shapes = [(*self._state_lead, width) for width in self._config.state_widths]
        if len(shapes) == 1:
            return (self._checked("dstate", dstate, shapes[0]),)
        dstate = (None, None) if dstate is None else dstate
        if not isinstance(dstate, tuple | list) or len(dstate) != 2:
            given = f"{len(dstate)} items" if isinstance(dstate, tuple | list) else f"one {type(dstate).__name__}"
            raise TypeError(f"dstate: expected a pair (dh, dc), of which either may be None, got {given}")
        return tuple(map(self._checked, ("dstate's dh", "dstate's dc"), dstate, shapes))

    def _checked(self, name: str, gradient: Any, shape: tuple[int, ...]) -> Array | None:
        if gradient is None:
            return None
        gradient = arrays.as_real_array(name, gradient)
        if tuple(gradient.shape) != shape:
            raise ValueError(f"{name}: expected shape {shape}, that of the call's result, got {tuple(gradient.shape)}")
        if self._config.device == "cpu" and arrays.on_gpu(gradient):
            raise ValueError(f"{name}: expected a host array, as the layer is on the CPU, got one on the GPU")
        return gradient


def _wanted(wrt: Any) -> set[str]:
    names = [wrt] if isinstance(wrt, str) or not np.iterable(wrt) else wrt
    return {checks.choice("wrt", name, ARGUMENTS) for name in names}
