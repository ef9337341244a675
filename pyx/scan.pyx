"""What scan does at every step, where Python would outweigh a small step function.

Tracks follow what the step function returns: they check it, and collect it for the result. They form a tree like the
returned value's, and keep copies, as a step may overwrite its arrays in the next call.
"""

from operator import itemgetter

import numpy as np

from rnnkit.dynamic import trees

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memcpy

cnp.import_array()


def time_steps(const int64_t[::1] offsets, const int64_t[::1] sequences, bint reverse):
    """Each step's batch size and all steps' items, for `sequences` sorted longest first. There is always a step 0."""
    cdef cnp.ndarray items = np.empty(offsets[sequences.shape[0]], np.int64)
    cdef int64_t* item = <int64_t*>cnp.PyArray_DATA(items)
    cdef int64_t size = sequences.shape[0], t = 0, j
    cdef list sizes = []
    while True:
        while size and offsets[sequences[size - 1] + 1] - offsets[sequences[size - 1]] <= t:
            size -= 1
        if not size:
            return sizes or [0], items
        for j in range(size):
            item[j] = offsets[sequences[j] + 1] - 1 - t if reverse else offsets[sequences[j]] + t
        sizes.append(size)
        item += size
        t += 1


def gathered(cnp.ndarray array, const int64_t[::1] rows, list sizes):
    """`array[rows]` of a dense array of numbers, in parts of `sizes`. Each is made when it is needed, in the cache."""
    cdef cnp.ndarray whole = array.view(), part  # a view, which nobody else can reshape
    cdef cnp.npy_intp shape[64]
    cdef Py_ssize_t start = 0, row, width = cnp.PyArray_NBYTES(whole) // max(len(whole), 1)
    memcpy(shape, cnp.PyArray_DIMS(whole), cnp.PyArray_NDIM(whole) * sizeof(cnp.npy_intp))
    for size in sizes:
        shape[0] = size
        part = cnp.PyArray_EMPTY(cnp.PyArray_NDIM(whole), shape, cnp.PyArray_TYPE(whole), 0)
        for row in range(shape[0]):
            memcpy(cnp.PyArray_BYTES(part) + row * width, cnp.PyArray_BYTES(whole) + rows[start + row] * width, width)
        start += shape[0]
        yield part


def loop(step, inputs, state, list sizes, make_tracks):
    """Run the steps, and return the tracks of outputs and state, which `make_tracks` makes from the first step's."""
    cdef Track outputs = None, states = None
    cdef Py_ssize_t t = 0, size, batch = sizes[0]
    for x in inputs:
        size = sizes[t]
        if size != batch:
            state, batch = states.shrink(state, size), size
        returned = step(x, state)
        if not isinstance(returned, (tuple, list)) or len(returned) != 2:
            raise ValueError(f"step {t}: expected a pair (output, state), got {trees.describe(returned)}")
        output, state = returned
        if t == 0:
            outputs, states = make_tracks(output, state)
        outputs.accept(output, size, t)
        states.accept(state, size, t)
        t += 1
    states.shrink(state, 0)
    return outputs, states


cdef class Track:
    """The track of None, and the base of the others."""

    cdef str name

    def __init__(self, str name):
        self.name = name

    cpdef accept(self, value, Py_ssize_t size, Py_ssize_t step):
        """Check what a step returned for a batch of `size`, and keep it if it is an output."""
        if value is not None:
            self.refuse("None", value, step)

    cpdef shrink(self, value, Py_ssize_t size):
        """The accepted state of the first `size` sequences. The others have ended, and theirs is kept."""

    def result(self, like):
        """All that was kept, in the caller's order. Outputs get the offsets of the Ragged `like`."""

    def refuse(self, expected, value, step):
        raise ValueError(f"step {step}: {self.name}: expected {expected}, got {trees.describe(value)}")


cdef class Container(Track):
    cdef dict tracks
    cdef object build
    cdef bint is_dict

    def __init__(self, str name, template, dict tracks):
        self.name, self.tracks = name, tracks
        self.build, self.is_dict = trees.builder(template), isinstance(template, dict)

    cpdef accept(self, value, Py_ssize_t size, Py_ssize_t step):
        if not (
            isinstance(value, dict) and value.keys() == self.tracks.keys()
            if self.is_dict
            else isinstance(value, (tuple, list)) and len(value) == len(self.tracks)
        ):
            self.refuse(trees.describe(self.build(self.tracks.values())), value, step)
        for key, track in self.tracks.items():
            (<Track?>track).accept(value[key], size, step)

    cpdef shrink(self, value, Py_ssize_t size):
        return self.build([(<Track?>track).shrink(value[key], size) for key, track in self.tracks.items()])

    def result(self, like):
        return self.build([track.result(like) for track in self.tracks.values()])


cdef class Entries(Track):
    """An array with an entry for each sequence along `axis`. The entry in slot i belongs at `positions[i]`.

    An output's slots count the items in time-step order, and a state's the sequences, longest first.
    """

    cdef object operations, positions
    cdef tuple before, after, whole_axes
    cdef Py_ssize_t axis, filled
    cdef bint is_output
    cdef list pieces  # (first slot, entries)

    def __init__(self, str name, operations, template, Py_ssize_t axis, positions, bint is_output):
        self.name, self.operations, self.positions, self.is_output = name, operations, positions, is_output
        shape = tuple(template.shape)
        self.axis, self.before, self.after = axis, shape[:axis], shape[axis + 1:]
        self.whole_axes, self.pieces = (slice(None),) * axis, []

    cpdef tuple shape(self, Py_ssize_t size):
        return self.before + (size,) + self.after

    cdef bint fits(self, value, Py_ssize_t size) except -1:
        return isinstance(value, self.operations.array_type) and value.shape == self.shape(size)

    cdef part(self, value, start, stop):
        return value[self.whole_axes + (slice(start, stop),)] if self.axis else value[start:stop]

    cpdef accept(self, value, Py_ssize_t size, Py_ssize_t step):
        if not self.fits(value, size):
            self.refuse(trees.describe_array(self.operations.array_type, self.shape(size)), value, step)
        if self.is_output:
            self.keep(value, 0, self.filled)
            self.filled += size

    cpdef shrink(self, value, Py_ssize_t size):
        self.keep(value, size, size)
        if not size:
            return None
        rest = self.part(value, None, size)
        return self.operations.copy(rest) if self.axis else rest  # dense, as the quick path of Layer.step needs it

    cpdef keep(self, value, Py_ssize_t start, Py_ssize_t slot):
        """Keep the entries of `value` from `start` on, in the slots from `slot` on."""
        self.pieces.append((slot, self.operations.copy(self.part(value, start, None) if start else value)))

    def joined(self):
        """All entries, by slot."""
        pieces, self.pieces = sorted(self.pieces, key=itemgetter(0)), []
        return self.operations.concatenate([entries for _, entries in pieces], self.axis)

    cdef placed(self):
        slots = np.empty_like(self.positions)
        slots[self.positions] = np.arange(len(slots))
        return self.operations.take(self.joined(), slots, self.axis)

    def result(self, like):
        return like.with_data(self.placed()) if self.is_output else self.placed()


cdef class HostEntries(Entries):
    """NumPy's entries go straight to their positions. `positions` is a dense int64 permutation."""

    cdef cnp.ndarray collected

    cdef bint fits(self, value, Py_ssize_t size) except -1:
        cdef int axis
        if not cnp.PyArray_Check(value) or cnp.PyArray_NDIM(value) != len(self.before) + 1 + len(self.after):
            return False
        for axis in range(cnp.PyArray_NDIM(value)):
            if cnp.PyArray_DIM(value, axis) != (size if axis == self.axis else self.dimension(axis)):
                return False
        return True

    cdef Py_ssize_t dimension(self, int axis) except -1:
        return self.before[axis] if axis < self.axis else self.after[axis - self.axis - 1]

    cpdef keep(self, value, Py_ssize_t start, Py_ssize_t slot):
        cdef Py_ssize_t total = len(self.positions), size = 0
        if cnp.PyArray_Check(value) and self.axis < cnp.PyArray_NDIM(value):
            size = cnp.PyArray_DIM(value, self.axis)
        if not (self.fits(value, size) and 0 <= start <= size and 0 <= slot <= total - (size - start)):
            raise RuntimeError(f"{self.name}: its shape changed while scan was reading it")
        if self.collected is None:
            self.collected = np.empty(self.shape(total), value.dtype)
        if not (cnp.PyArray_ISNUMBER(value) and cnp.PyArray_EquivArrTypes(value, self.collected)):
            with np.errstate(invalid="ignore"):  # of the entries that are not written yet
                self.collected = self.collected.astype(np.result_type(self.collected, value), copy=False)
            where = self.positions[slot:slot + size - start]
            self.collected[self.whole_axes + (where,)] = self.part(value, start, None)
        elif cnp.PyArray_SIZE(value):
            self.scatter(cnp.PyArray_GETCONTIGUOUS(value), start, slot)

    cdef void scatter(self, cnp.ndarray value, Py_ssize_t start, Py_ssize_t slot) noexcept:
        cdef Py_ssize_t size = cnp.PyArray_DIM(value, self.axis), total = cnp.PyArray_DIM(self.collected, self.axis)
        cdef Py_ssize_t blocks = cnp.PyArray_MultiplyList(cnp.PyArray_DIMS(value), self.axis), block, entry
        cdef Py_ssize_t width = cnp.PyArray_NBYTES(value) // (blocks * size)
        cdef const int64_t* positions = <int64_t*>cnp.PyArray_DATA(self.positions) + slot
        for block in range(blocks):
            for entry in range(start, size):
                memcpy(cnp.PyArray_BYTES(self.collected) + (block * total + positions[entry - start]) * width,
                       cnp.PyArray_BYTES(value) + (block * size + entry) * width, width)

    cdef placed(self):
        return self.collected
