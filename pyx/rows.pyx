"""Copies of whole rows between ragged and padded host arrays, which the caller has made C-contiguous and sized."""

cimport numpy as np
from libc.stdint cimport int64_t
from libc.string cimport memcpy

np.import_array()

cdef enum:
    TILE = 16  # sequences copied together, so that a time-major array is walked in runs, not one row at a time


def pad(np.ndarray data, const int64_t[::1] offsets, np.ndarray padded, const int64_t[::1] starts,
        int64_t step_stride, int64_t steps, np.ndarray fill):
    cdef size_t width = np.PyArray_NBYTES(fill)
    with nogil:
        move(np.PyArray_BYTES(data), offsets, np.PyArray_BYTES(padded), starts, step_stride, width, steps,
             np.PyArray_BYTES(fill))


def unpad(np.ndarray padded, const int64_t[::1] starts, int64_t step_stride, np.ndarray data,
          const int64_t[::1] offsets):
    cdef size_t width = np.PyArray_NBYTES(data) // max(len(data), 1)
    with nogil:
        move(np.PyArray_BYTES(data), offsets, np.PyArray_BYTES(padded), starts, step_stride, width, 0, NULL)


cdef void move(char* data, const int64_t[::1] offsets, char* padded, const int64_t[::1] starts, int64_t step_stride,
               size_t width, int64_t steps, const char* fill) noexcept nogil:
    """With `fill`, from data to `steps` padded steps; without, from padded to data."""
    cdef int64_t count = starts.shape[0], first = 0, last, longest, length, s, t
    cdef char* row
    while width and first < count:
        last = min(first + (1 if step_stride == 1 else <int64_t>TILE), count)
        longest = steps
        for s in range(first, last):
            longest = max(longest, offsets[s + 1] - offsets[s])
        for t in range(longest):
            for s in range(first, last):
                length, row = offsets[s + 1] - offsets[s], padded + (starts[s] + t * step_stride) * width
                if t >= length:
                    if fill:
                        copy(row, fill, width)
                elif fill:
                    copy(row, data + (offsets[s] + t) * width, width)
                else:
                    copy(data + (offsets[s] + t) * width, row, width)
        first = last


cdef inline void copy(char* target, const char* source, size_t width) noexcept nogil:
    # Token ids are rows of one integer: a constant size makes that one move instead of a call.
    if width == 8:
        memcpy(target, source, 8)
    elif width == 4:
        memcpy(target, source, 4)
    else:
        memcpy(target, source, width)
