"""A network and a batch as cuDNN's descriptors. Making them needs no GPU."""

from ctypes import c_int
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rnnkit.cuda.cudnn import api
from rnnkit.cuda.owner import Owner
from rnnkit.network import Config

_MODES = {"relu": 0, "tanh": 1, "lstm": 2, "gru": 3}
_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 9}
_DEFAULT_MATH, _TENSOR_MATH, _FMA_MATH = 0, 1, 3
_DOUBLE_BIAS, _LINEAR_INPUT, _PACKED_LAYOUT, _NO_PADDED_IO = 2, 0, 1, 0


class Algorithm(IntEnum):
    STANDARD = 0
    PERSIST_STATIC = 1
    PERSIST_DYNAMIC = 2
    PERSIST_STATIC_SMALL_H = 3


class Rnn(NamedTuple):
    """All that cuDNN knows of a network, apart from its weights."""

    mode: str  # "lstm", "gru", "tanh" or "relu"
    input_size: int
    hidden_size: int
    h_size: int  # the hidden size, or the projection's
    layers: int
    directions: int
    dtype: str
    tf32: bool

    @classmethod
    def of(cls, config: Config) -> Self:
        mode = config.cell_options[0].candidate.name if config.cell == "rnn" else config.cell
        sizes = (config.input_size, config.hidden_size, config.state_widths[0], config.num_layers, config.directions)
        return cls(mode, *sizes, config.dtype, config.tf32)


class Shape(NamedTuple):
    """A batch in cuDNN's packed order: step after step, each with the sequences that reach it, longest first."""

    size: int
    steps: int
    lengths: bytes = b""  # int32 [size], descending and positive; empty if all are `steps`

    @classmethod
    def of(cls, lengths: NDArray[np.integer[Any]]) -> Self:
        unequal = lengths[0] != lengths[-1]
        return cls(len(lengths), int(lengths[0]), lengths.astype(np.int32).tobytes() if unequal else b"")


def rnn_descriptor(rnn: Rnn, algorithm: Algorithm, dropout: Owner) -> Owner:
    descriptor = api.create("rnn_descriptor", needs=dropout)
    precision = "float64" if rnn.dtype == "float64" else "float32"
    math = {"float32": _DEFAULT_MATH if rnn.tf32 else _FMA_MATH, "float64": _DEFAULT_MATH}.get(rnn.dtype, _TENSOR_MATH)
    api.call(
        "SetRNNDescriptor_v8",
        *(descriptor.handle, algorithm, _MODES[rnn.mode], _DOUBLE_BIAS, rnn.directions - 1, _LINEAR_INPUT),
        *(_DATA_TYPES[rnn.dtype], _DATA_TYPES[precision], math),
        *(rnn.input_size, rnn.hidden_size, rnn.h_size, rnn.layers, dropout.handle, _NO_PADDED_IO),
    )
    return descriptor


class Descriptors:
    """Those of one call."""

    def __init__(self, rnn: Rnn, algorithm: Algorithm, shape: Shape, dropout: Owner) -> None:
        self.rnn = rnn_descriptor(rnn, algorithm, dropout)
        self.x = _data_descriptor(rnn, shape, rnn.input_size)
        self.y = _data_descriptor(rnn, shape, rnn.directions * rnn.h_size)
        self.h = _state_descriptor(rnn, shape, rnn.h_size)
        self.c = _state_descriptor(rnn, shape, rnn.hidden_size)


def _data_descriptor(rnn: Rnn, shape: Shape, width: int) -> Owner:
    descriptor = api.create("data_descriptor")
    lengths = shape.lengths or np.full(shape.size, shape.steps, np.int32).tobytes()
    layout = (_DATA_TYPES[rnn.dtype], _PACKED_LAYOUT, shape.steps, shape.size, width)
    api.call("SetRNNDataDescriptor", descriptor.handle, *layout, lengths, None)
    return descriptor


def _state_descriptor(rnn: Rnn, shape: Shape, width: int) -> Owner:
    descriptor = api.create("tensor_descriptor")
    sizes = (c_int * 3)(rnn.layers * rnn.directions, shape.size, width)
    strides = (c_int * 3)(shape.size * width, width, 1)
    api.call("SetTensorNdDescriptor", descriptor.handle, _DATA_TYPES[rnn.dtype], 3, sizes, strides)
    return descriptor
