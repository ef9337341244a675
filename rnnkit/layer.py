"""What every recurrent layer can do, whatever its cell."""

import copy
import dataclasses
import inspect
from abc import ABC, abstractmethod
from typing import Any, Self

from numpy.typing import NDArray

from rnnkit import checks, default_state, parameters
from rnnkit.call import Call, Result, sequence_call, step_call
from rnnkit.default_state import DefaultState
from rnnkit.engine import Plan, engine_for
from rnnkit.network import Config, Network, Shapes, StageLayout, Weights, suffix
from rnnkit.options import COMMON_DEFAULTS
from rnnkit.ragged import Ragged
from rnnkit.training import Backward, dropout_of

PICKLE_FORMAT = 2
_NO_WEIGHTS = object()


class Layer(ABC):
    """A stack of recurrent layers with its weights. Calls keep no state, and may come from several threads at once."""

    _given_weights: Any = None  # set by from_state_dict, to spare drawing weights that would be replaced
    _default_state: DefaultState | None = None

    def __init__(self, options: dict[str, Any], **cell_config: Any) -> None:
        shared = {name: value for name, value in options.items() if name in Config.__dataclass_fields__}
        self._options = options
        self._config = config = Config(**shared, **cell_config)
        shapes = {
            name + suffix(layer, direction): shape
            for layer in range(config.num_layers)
            for direction in range(config.directions)
            for name, shape in self._parameter_shapes(config, config.layer_input_size(layer)).items()
        }
        given = self.__dict__.pop("_given_weights", None)
        if given is None:
            weights: Weights | None = parameters.draw(config, shapes, options["seed"])
        else:
            weights = None if given is _NO_WEIGHTS else parameters.take(config, shapes, given)
        self._network = Network(config, shapes, tuple(self._layout(config)), weights)
        self._engine = engine_for(self._network)

    @staticmethod
    @abstractmethod
    def _parameter_shapes(config: Config, input_size: int) -> Shapes:
        """The parameters of one layer and direction, named without suffix."""

    @staticmethod
    @abstractmethod
    def _layout(config: Config) -> list[StageLayout]:
        """How those parameters make the stages of one step."""

    @classmethod
    def _network_without_weights(cls, **options: Any) -> Network:
        """The network of `cls(**options)`, for calls that bring their own weights."""
        return cls.from_state_dict(_NO_WEIGHTS, **options)._network

    @property
    def _weights(self) -> Weights:
        assert self._network.weights is not None
        return self._network.weights

    @classmethod
    def from_state_dict(cls, weights: Any, /, **options: Any) -> Self:
        """`cls(**options)` with these weights."""
        layer = cls.__new__(cls)
        layer._restore(weights, options)
        return layer

    def _restore(self, weights: Any, options: dict[str, Any]) -> None:
        self._given_weights = weights
        # A user's subclass may have a constructor of its own; the options are those of the cell's class.
        self._cell_class().__init__(self, **options)

    @classmethod
    def _cell_class(cls) -> Any:
        return next(base for base in cls.__mro__ if Layer in base.__bases__)

    def __call__(
        self, x: Any, state: Any = None, lengths: Any = None, resets: Any = None, return_cells: bool = False
    ) -> Any:
        """Run whole sequences, and return (y, state), or (y, state, cells) with `return_cells`.

        x is a Ragged, a padded array [steps, batch, input] with optional `lengths`, or one sequence [steps, input];
        y has the same form. The state is h, or (h, c) for an LSTM, each [layers * directions, batch, width].
        `resets` has a boolean for each step of x: True starts a new episode there, from zero state.
        """
        if (
            lengths is None
            and resets is None
            and return_cells is False
            and (state is not None or self._default_state is None)
            and (quick := self._engine.quick_call(x, state))
        ):
            return quick
        return _public_result(x, self._engine.forward(self._sequence_call(x, state, lengths, resets, return_cells)))

    def vjp(
        self,
        x: Any,
        state: Any = None,
        lengths: Any = None,
        resets: Any = None,
        return_cells: bool = False,
        training: bool = True,
        seed: int | None = None,
    ) -> tuple[Any, Backward]:
        """Run whole sequences as a call does, and return (its results, backward).

        `backward(dy=None, dstate=None, dcells=None, wrt=("x", "state", "params"))` takes the results' gradients and
        returns those of the arguments and parameters. With `training`, dropout applies, from a new mask unless seeded.
        """
        call = self._sequence_call(x, state, lengths, resets, return_cells)
        result, recording = self._engine.record(call, dropout_of(self._config, training, seed))
        return _public_result(x, result), Backward(self._network, x, call, recording)

    def _sequence_call(self, x: Any, state: Any, lengths: Any, resets: Any, return_cells: bool) -> Call:
        if (
            return_cells is not False
            and checks.flag("return_cells", return_cells)
            and len(self._config.state_widths) < 2
        ):
            raise ValueError(f"return_cells: expected False, as a {type(self).__name__} has no cell state, got True")
        call = sequence_call(self._config, x, state, lengths, resets, bool(return_cells))
        return default_state.applied(self._default_state, call)

    def step(self, x: Any, state: Any = None, resets: Any = None) -> tuple[Any, Any]:
        """Run one step x [batch, input] or [input], and return (y, state)."""
        if (
            resets is None
            and (state is not None or self._default_state is None)
            and (quick := self._engine.quick_step(x, state))
        ):
            return quick
        call = step_call(self._config, x, state, resets)
        result = self._engine.forward(default_state.applied(self._default_state, call))
        return result.y, _public_state(result)

    def plan(
        self, x: Any, state: Any = None, lengths: Any = None, resets: Any = None, return_cells: bool = False
    ) -> Plan:
        """The backend, kernel, schedule and threads that this call would use."""
        call = sequence_call(self._config, x, state, lengths, resets, return_cells)
        return self._engine.plan(default_state.applied(self._default_state, call))

    @property
    def options(self) -> dict[str, Any]:
        """The constructor's arguments: `type(net)(**net.options)` makes a layer like this one."""
        return copy.deepcopy(self._options)

    @property
    def default_state(self) -> Any:
        """A copy of the state from which a call starts when it is given none. None, as at first, means zeros.

        Set it to h or (h, c), each [layers * directions, width] for every sequence alike, or with a batch axis for
        batches of that size only. It is not a parameter, and `resets` still start from zero.
        """
        if self._default_state is None:
            return None
        parts = tuple((part[:, 0] if part.shape[1] == 1 else part).copy() for part in self._default_state)
        return parts if len(parts) == 2 else parts[0]

    @default_state.setter
    def default_state(self, state: Any) -> None:
        self._default_state = None if state is None else default_state.take(self._config, state)

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """NumPy copies of the parameters, under PyTorch's names. bfloat16 comes as float32."""
        return {key: array.copy() for key, array in self._weights.items()}

    def load_state_dict(self, weights: Any) -> None:
        """Copy all parameters from arrays on either device. If any is missing, extra or misshapen, none changes."""
        weights = parameters.take(self._config, self._network.shapes, weights)
        self._network = dataclasses.replace(self._network, weights=weights)
        self._engine.load(self._network)

    def to(self, device: Any = None, **options: Any) -> Self:
        """A new layer with these weights on `device`. Other options, such as dtype or backend, may change too."""
        moved = {} if device is None else {"device": device}
        if str(device) == "cpu" and self._config.backend == "cudnn":
            moved["backend"] = "auto"
        layer = self.from_state_dict(self._weights, **self._options | moved | options)
        layer.default_state = self.default_state
        return layer

    @property
    def cudnn_cache(self) -> Any:
        """The rnnkit.cuda.CudnnRNNCache that owns this layer's cuDNN objects."""
        if self._config.device == "cpu":
            raise AttributeError("cudnn_cache: expected a layer on the GPU, got one on the CPU")
        return self._engine.cudnn_cache  # type: ignore[attr-defined]

    def close(self) -> None:
        """Release the layer's GPU resources and packed weights now. A later call acquires them again."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        own = ("_options", "_config", "_network", "_engine", "_default_state")
        return {
            "format": PICKLE_FORMAT,
            "options": self._options,
            "weights": dict(self._weights),
            "default_state": self.default_state,
            "attributes": {name: value for name, value in self.__dict__.items() if name not in own},
        }

    def __setstate__(self, stored: dict[str, Any]) -> None:
        if stored["format"] > PICKLE_FORMAT:
            raise ValueError(f"pickled layer: expected format {PICKLE_FORMAT}, got {stored['format']}; upgrade rnnkit")
        self._restore(stored["weights"], stored["options"])
        self.default_state = stored.get("default_state")  # format 1 has none
        self.__dict__.update(stored["attributes"])

    def __repr__(self) -> str:
        signature = inspect.signature(self._cell_class()).parameters
        defaults = {name: parameter.default for name, parameter in signature.items()} | COMMON_DEFAULTS
        changed = [
            repr(self._options[name]) if default is inspect.Parameter.empty else f"{name}={self._options[name]!r}"
            for name, default in defaults.items()
            if self._options.get(name, default) != default
        ]
        return f"{type(self).__name__}({', '.join(changed)})"


def _public_result(x: Any, result: Result) -> tuple[Any, ...]:
    y, cells = result.y, result.cells
    if isinstance(x, Ragged):
        y, cells = x.with_data(y), None if cells is None else x.with_data(cells)
    return (y, _public_state(result)) if cells is None else (y, _public_state(result), cells)


def _public_state(result: Result) -> Any:
    return result.state if len(result.state) == 2 else result.state[0]
