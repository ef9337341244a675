"""The tables with which cuda_src/packing.cu finds rows: every ragged call needs new ones."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport qsort

cdef struct Sequence:
    int64_t length, index, start


cdef int longest_first(const void* left, const void* right) noexcept nogil:
    cdef const Sequence* a = <const Sequence*>left
    cdef const Sequence* b = <const Sequence*>right
    if a.length != b.length:
        return -1 if a.length > b.length else 1
    return -1 if a.index < b.index else 1


def segments(const int64_t[::1] lengths, const int64_t[::1] starts, int64_t step_stride, bint reverse, int64_t limit):
    """The steps, at most `limit` at a time, of the sequences that have any of them. There is at least one sequence.

    Each segment is (sequences, steps, their int32 lengths or b"" if all are equal, rows, table).
    """
    cdef int64_t count = lengths.shape[0], index, begin = 0
    storage = PyBytes_FromStringAndSize(NULL, count * sizeof(Sequence))
    cdef Sequence* sequences = <Sequence*>PyBytes_AS_STRING(storage)
    for index in range(count):
        sequences[index] = Sequence(lengths[index], index, starts[index])
    qsort(sequences, count, sizeof(Sequence), longest_first)
    found = []
    while begin < sequences[0].length:
        while sequences[count - 1].length <= begin:
            count -= 1
        found.append(segment(sequences, count, step_stride, reverse, begin, limit))
        begin += limit
    return found


cdef tuple segment(const Sequence* sequences, int64_t size, int64_t step_stride, bint reverse, int64_t begin,
                   int64_t limit):
    cdef int64_t steps = min(sequences[0].length - begin, limit), rows = 0, slots = size, slot, step
    table_bytes = PyBytes_FromStringAndSize(NULL, (2 * size + steps) * sizeof(int64_t))
    lengths_bytes = PyBytes_FromStringAndSize(NULL, size * sizeof(int32_t))
    cdef int64_t* table = <int64_t*>PyBytes_AS_STRING(table_bytes)
    cdef int32_t* lengths = <int32_t*>PyBytes_AS_STRING(lengths_bytes)
    for slot in range(size):
        step = sequences[slot].length - 1 - begin if reverse else begin
        table[slot], table[size + slot] = sequences[slot].index, sequences[slot].start + step * step_stride
        lengths[slot] = min(sequences[slot].length - begin, limit)
    for step in range(steps):
        while lengths[slots - 1] <= step:
            slots -= 1
        table[2 * size + step] = rows
        rows += slots
    return size, steps, lengths_bytes if slots < size else b"", rows, table_bytes
