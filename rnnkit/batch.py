"""Which row each sequence reads and writes at each step: the one description of every input form."""

from typing import Any, Literal, NamedTuple, Self

import numpy as np

from rnnkit import arrays
from rnnkit._native.lengths import unpack
from rnnkit.arrays import Array, Indices
from rnnkit.ragged import check_lengths

Layout = Literal["ragged", "time_major", "batch_major", "packed"]


class Batch(NamedTuple):
    """Step t of sequence s is row `starts[s] + t * step_stride`, for t below its length. Other rows are padding.

    In the packed layout, PyTorch's, sequences are sorted longest first and it is row `step_offsets[t] + s`.
    """

    layout: Layout
    size: int  # sequences
    steps: int  # the padded length; for ragged data, the longest length
    lengths: Indices | None  # [size]; None if every sequence has `steps` steps
    offsets: Indices | None = None  # [size + 1]; ragged data only
    device_lengths: Array | None = None  # [size], on the GPU and unchecked; `lengths` is then None
    step_offsets: Indices | None = None  # [steps + 1]; packed data only

    @classmethod
    def ragged(cls, offsets: Indices, lengths: Indices) -> Self:
        longest = int(lengths[lengths.argmax()]) if len(lengths) else 0  # max() costs microseconds more
        return cls("ragged", len(lengths), longest, lengths, offsets)

    @classmethod
    def padded(cls, shape: tuple[int, ...], batch_first: bool, lengths: Any = None) -> Self:
        """The batch of an array [steps, batch, ...] or [batch, steps, ...], with `lengths` as the user gave them."""
        size, steps = (shape[0], shape[1]) if batch_first else (shape[1], shape[0])
        if lengths is not None:
            lengths = arrays.as_indices("lengths", lengths)
            if len(lengths) != size:
                raise ValueError(f"lengths: expected {size}, one for each sequence, got {len(lengths)}")
            check_lengths(lengths, steps, "the padded length")
        return cls("batch_major" if batch_first else "time_major", size, steps, lengths)

    @classmethod
    def packed(cls, batch_sizes: Any) -> Self:
        """The batch of a PackedSequence, whose step t has `batch_sizes[t]` rows."""
        sizes = arrays.as_indices("batch_sizes", batch_sizes)
        if (unpacked := unpack(sizes)) is None:
            raise ValueError(f"batch_sizes: expected counts of sequences that never grow, got {sizes}")
        lengths, step_offsets = unpacked
        return cls("packed", len(lengths), len(sizes), lengths, step_offsets=step_offsets)

    def with_device_lengths(self, lengths: Array) -> Self:
        """This padded batch, with lengths that stay on the GPU: reading them would make the host wait."""
        if arrays.dtype_kind(lengths) not in "iuf":
            raise TypeError(f"lengths: expected integers, got dtype {lengths.dtype}")
        if tuple(lengths.shape) != (self.size,):
            raise ValueError(f"lengths: expected {self.size}, one for each sequence, got shape {tuple(lengths.shape)}")
        return self._replace(device_lengths=lengths)

    @property
    def all_equal(self) -> bool:
        """Whether it was given no lengths, so that every sequence has `steps` steps."""
        return self.lengths is None and self.device_lengths is None

    @property
    def is_padded(self) -> bool:
        return self.layout in ("time_major", "batch_major")

    @property
    def step_stride(self) -> int:
        return self.size if self.layout == "time_major" else 1

    @property
    def starts(self) -> Indices:
        if self.offsets is not None:
            return self.offsets[:-1]
        sequences = np.arange(self.size, dtype=np.int64)
        return sequences * self.steps if self.layout == "batch_major" else sequences

    @property
    def all_lengths(self) -> Indices:
        return np.full(self.size, self.steps, np.int64) if self.lengths is None else self.lengths

    @property
    def mean_running(self) -> int:
        """How many sequences have an average step, as far as the host knows, and at least 1."""
        return max(1, self.real_rows // max(1, self.steps))

    @property
    def real_rows(self) -> int:
        """Rows that are not padding, as far as the host knows."""
        return int(self.lengths.sum()) if self.lengths is not None and self.is_padded else self.rows

    @property
    def rows(self) -> int:
        """Rows of the array, padding included."""
        ends = self.step_offsets if self.offsets is None else self.offsets
        return self.size * self.steps if ends is None else int(ends[-1])
