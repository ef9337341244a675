"""The table with which cuda_src/packing.cu finds rows: every ragged call needs a new one."""

import numpy as np

from libc.stdint cimport int32_t, int64_t


def segment(const int64_t[::1] order, const int64_t[::1] lengths, const int64_t[::1] starts, int64_t step_stride,
            bint reverse, int64_t begin, int64_t limit):
    """Up to `limit` steps from `begin` on, of the sequences that have any. `order` lists them longest first.

    Returns their int32 lengths there, the number of rows, and the table: sequences, first rows, and steps' starts.
    """
    cdef int64_t size = 0, rows = 0, slots, slot, step, sequence
    while size < order.shape[0] and lengths[order[size]] > begin:
        size += 1
    cdef int64_t steps = min(lengths[order[0]] - begin, limit)
    table_array, parts_array = np.empty(2 * size + steps, np.int64), np.empty(size, np.int32)
    cdef int64_t[::1] table = table_array
    cdef int32_t[::1] parts = parts_array
    for slot in range(size):
        table[slot] = sequence = order[slot]
        table[size + slot] = starts[sequence] + (lengths[sequence] - 1 - begin if reverse else begin) * step_stride
        parts[slot] = min(lengths[sequence] - begin, limit)
    slots = size
    for step in range(steps):
        while parts[slots - 1] <= step:
            slots -= 1
        table[2 * size + step] = rows
        rows += slots
    return parts_array, rows, table_array
