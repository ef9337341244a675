"""The tables with which cuda_src/packing.cu finds rows, and its launches: every ragged call needs new ones."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport qsort

cdef enum:
    ALIGNMENT = 256  # of each packed array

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


cdef class Packer:
    """Moves one segment's rows of x, h0 and c0 to a workspace, and those of y, h and c back from it.

    `kernels` are a packing.Kernels. A state is [states, batch_size, width]. `widths` are the bytes in a row of x, h, c
    and y, whose rows lie `y_pitch` apart.
    """

    cdef object kernels
    cdef bytes table
    cdef tuple layout
    cdef int64_t[6] widths, pitches, sizes, offsets  # of x, h0, c0, y, h and c
    cdef int64_t threads
    cdef bint uploads
    cdef readonly int64_t workspace_size

    def __init__(self, kernels, segment, int64_t states, int64_t batch_size, tuple widths, int64_t y_pitch):
        cdef int64_t size, rows, i
        (size, steps, _), rows, self.table, stride = segment
        self.kernels, self.threads, self.uploads = kernels, kernels.threads, len(self.table) > kernels.small_table
        self.layout = (size, steps, rows, stride, states, batch_size)
        self.workspace_size = aligned(len(self.table))
        for i in range(6):
            self.widths[i] = self.pitches[i] = widths[i if i < 4 else i - 3]
            self.sizes[i] = self.widths[i] * (states * size if i % 3 else rows)
            self.offsets[i] = self.workspace_size
            self.workspace_size += aligned(self.sizes[i])
        self.pitches[3] = y_pitch

    def run(self, forward, stream, weights, int64_t workspace, x, y, h0, h, c0, c):
        """`forward` with these arguments, on packed rows. Its workspace follows the first `workspace_size` bytes."""
        cdef int64_t[6] pointers = [x, h0, c0, y, h, c]
        cdef int64_t[2] moved = [0, 0]  # bytes, in and out
        cdef int64_t combined = 16, word, i
        for i in range(6):
            if pointers[i]:
                combined |= pointers[i] | self.widths[i] | self.pitches[i]
                moved[i // 3] += self.sizes[i]
        word, fields = combined & -combined, []
        for i in range(6):
            own = (workspace + self.offsets[i], pointers[i], self.widths[i] // word, self.pitches[i] // word)
            fields += own if pointers[i] else (0, 0, 0, 0)
        if self.uploads:
            self.kernels.upload(stream, self.table, workspace)
        uploaded, table = (workspace, b"") if self.uploads else (0, self.table)
        gather, scatter = self.kernels.launchers(word)
        x, h0, c0, y, h, c = fields[::4]
        gather(stream, self.blocks(moved[0] // word), uploaded, *self.layout, *fields[:12], table)
        forward(stream, weights, workspace + self.workspace_size, x, y, h0, h, c0, c)
        scatter(stream, self.blocks(moved[1] // word), uploaded, *self.layout, *fields[12:], table)

    cdef int64_t blocks(self, int64_t words):
        return (words + self.threads - 1) // self.threads


cdef int64_t aligned(int64_t size):
    return (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
