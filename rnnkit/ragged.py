"""Sequences of any lengths, stored end to end."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from rnnkit import arrays, checks, dynamo
from rnnkit.arrays import Array, Indices


class _Offsets:
    """All of a Ragged but its data, as one object that compiled PyTorch code can hand on without looking inside."""

    __slots__ = ("lengths", "lod", "rows", "traceable_lengths")

    def __init__(self, lod: tuple[Indices, ...]) -> None:
        self.lod, self.rows, self.traceable_lengths = lod, int(lod[-1][-1]), np.diff(lod[-1])
        self.lengths = arrays.frozen(self.traceable_lengths)


class Ragged:
    """Sequences end to end in `data` [rows, ...], with the offsets at which each starts (Paddle's LoD).

    `offsets` is one list, or for nested sequences a list of lists, outermost first. The last level counts rows;
    each other level counts sequences of the next. All but `lod` speak of the innermost level.
    """

    __slots__ = ("_data", "_offsets")

    @dynamo.between_graphs
    def __init__(self, data: Any, offsets: Any) -> None:
        self._data = _as_rows(data)
        self._offsets = _Offsets(_as_lod(offsets, self._data.shape[0]))

    @classmethod
    @dynamo.between_graphs
    def from_lengths(cls, data: Any, lengths: Any) -> Self:
        data, lengths = _as_rows(data), arrays.as_indices("lengths", lengths)
        rows = data.shape[0]
        check_lengths(lengths, rows, "the rows of data")
        if lengths.sum() != rows:
            raise ValueError(f"lengths: expected a sum of {rows}, the rows of data, got {lengths.sum()}")
        return cls(data, offsets_of(lengths))

    @classmethod
    @dynamo.between_graphs
    def from_sequences(cls, sequences: Iterable[Any]) -> Self:
        """Copy arrays [steps, ...] of one library and one trailing shape end to end."""
        if not np.iterable(sequences):
            raise TypeError(f"sequences: expected a list of arrays, got {type(sequences).__name__}")
        parts = [_as_rows(sequence, f"sequences[{i}]") for i, sequence in enumerate(sequences)]
        if not parts:
            raise ValueError("sequences: expected at least one, to know a step's shape, got none")
        lengths = np.array([part.shape[0] for part in parts], np.int64)
        # An empty list has no trailing shape or dtype of its own, so only sequences with rows have a say.
        filled = [i for i, length in enumerate(lengths) if length] or [
            max(range(len(parts)), key=lambda i: parts[i].ndim)
        ]
        first = parts[filled[0]]
        for i in filled:
            if _describe(parts[i]) != _describe(first):
                raise ValueError(f"sequences[{i}]: expected {_describe(first)}, got {_describe(parts[i])}")
        return cls(arrays.concatenate([parts[i] for i in filled]), offsets_of(lengths))

    @property
    def data(self) -> Array:
        return self._data

    @property
    def lod(self) -> tuple[Indices, ...]:
        """Every level's offsets, outermost first."""
        return self._offsets.lod

    @property
    def offsets(self) -> Indices:
        return self._offsets.lod[-1]

    @property
    def lengths(self) -> Indices:
        return self._offsets.traceable_lengths.copy() if dynamo.is_tracing() else self._offsets.lengths

    def row_offsets(self, level: int = -1) -> Indices:
        """The row of `data` at which each sequence of `level` starts, and the number of rows."""
        depth = len(self._offsets.lod)
        level = checks.integer("level", level, -depth, depth - 1) % depth
        offsets = self._offsets.lod[level]
        for inner in self._offsets.lod[level + 1 :]:
            offsets = inner[offsets]
        return offsets

    def with_data(self, data: Any) -> Self:
        """The same sequences with other values, one row for each of this one's."""
        other = object.__new__(type(self))
        other._data, other._offsets = _as_rows(data), self._offsets
        other.check_rows("data")
        return other

    def check_rows(self, name: str) -> None:
        """Arrays can be reshaped in place, so kernels' callers check again that `data` fits the offsets."""
        rows = self._offsets.rows
        if tuple(self._data.shape[:1]) != (rows,):
            raise ValueError(f"{name}: expected {rows} rows, as the offsets say, got shape {self._data.shape}")

    def __len__(self) -> int:
        return len(self._offsets.traceable_lengths)

    @dynamo.between_graphs
    def __getitem__(self, index: int) -> Array:
        count = len(self)
        index = checks.integer("index", index)
        if not -count <= index < count:
            raise IndexError(f"index: expected one of {count} sequences, got {index}")
        start, stop = self.offsets[index % count :][:2].tolist()
        return self._data[start:stop]

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._data, list(self._offsets.lod))

    def __repr__(self) -> str:
        lengths = np.array2string(self.lengths, separator=", ", threshold=16)
        levels = f", levels={len(self._offsets.lod)}" if len(self._offsets.lod) > 1 else ""
        return f"Ragged(lengths={lengths}{levels}, shape={tuple(self._data.shape)}, dtype={self._data.dtype})"


def offsets_of(lengths: Indices) -> Indices:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def check_lengths(lengths: Indices, limit: int, limit_name: str) -> None:
    wrong = lengths.view(np.uint64) > limit  # negative ones wrap to huge
    if wrong.any():
        at = int(wrong.argmax())
        raise ValueError(f"lengths: expected values from 0 to {limit}, {limit_name}, got {lengths[at]} at index {at}")


def _as_rows(data: Any, name: str = "data") -> Array:
    data = arrays.as_array(name, data)
    if data.ndim == 0:
        raise ValueError(f"{name}: expected an array [rows, ...], got a scalar")
    return data


def _describe(sequence: Array) -> str:
    place = "GPU" if arrays.on_gpu(sequence) else "host"
    return (
        f"a {type(sequence).__module__.partition('.')[0]} {place} array with steps of shape {tuple(sequence.shape[1:])}"
    )


def _as_lod(offsets: Any, rows: int) -> tuple[Indices, ...]:
    if isinstance(offsets, list | tuple):
        nested = bool(offsets) and (isinstance(offsets[0], list | tuple | range) or getattr(offsets[0], "ndim", 0) > 0)
    else:
        nested = getattr(offsets, "ndim", 1) == 2 and len(offsets) > 0
    named = [(f"offsets[{i}]", level) for i, level in enumerate(offsets)] if nested else [("offsets", offsets)]
    lod = []
    end, counted = rows, "the rows of data"
    for name, level in reversed(named):
        level = arrays.as_indices(name, level)
        if len(level) == 0 or level[0] != 0:
            raise ValueError(f"{name}: expected to start at 0, got {level[:1].tolist()}")
        falls = level[1:] < level[:-1]
        if falls.any():
            at = int(falls.argmax()) + 1
            raise ValueError(f"{name}: expected never to decrease, got {level[at]} after {level[at - 1]} at index {at}")
        if level[-1] != end:
            raise ValueError(f"{name}: expected to end at {end}, {counted}, got {level[-1]}")
        lod.append(level)
        end, counted = len(level) - 1, "the sequences of the next level"
    return tuple(reversed(lod))
