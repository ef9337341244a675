"""Loops over one batch's lengths, which are too short to repay NumPy's calls."""

cimport numpy as np
from libc.stdint cimport int32_t, int64_t

np.import_array()

cdef int64_t MOST_PACKED_ROWS = <int64_t>1 << 40


def unpack(const int64_t[::1] sizes):
    """The lengths and step offsets of a PackedSequence with these batch sizes, or None if it cannot have them."""
    cdef np.npy_intp steps = sizes.shape[0], ends = steps + 1, count = sizes[0] if steps else 0, step, sequence = 0
    for step in range(steps):
        if not 0 <= sizes[step] <= (sizes[step - 1] if step else MOST_PACKED_ROWS // steps):
            return None
    cdef np.ndarray lengths = np.PyArray_EMPTY(1, &count, np.NPY_INT64, 0)
    cdef np.ndarray offsets = np.PyArray_ZEROS(1, &ends, np.NPY_INT64, 0)
    cdef int64_t* length = <int64_t*>np.PyArray_DATA(lengths)
    cdef int64_t* offset = <int64_t*>np.PyArray_DATA(offsets)
    for step in range(steps):
        offset[step + 1] = offset[step] + sizes[step]
    for step in range(steps, 0, -1):
        while sequence < sizes[step - 1]:
            length[sequence] = step
            sequence += 1
    return lengths, offsets


def sequence_table(const int64_t[::1] starts, const int64_t[::1] lengths, const int64_t[::1] order):
    """The bytes of a Sequence (cuda_src/batch.cuh) for each index in `order`."""
    cdef bytearray rows = bytearray(16 * order.shape[0])
    cdef int32_t* row = <int32_t*><char*>rows
    cdef Py_ssize_t rank
    for rank in range(order.shape[0]):
        row[0], row[1], row[2] = starts[order[rank]], lengths[order[rank]], order[rank]
        row += 4
    return bytes(rows)
