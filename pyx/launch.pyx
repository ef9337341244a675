"""cuLaunchKernelEx with all that does not change bound beforehand: a short call is mostly its launches."""

import array
import itertools

cimport cython
from cpython cimport array
from libc.stdint cimport uint64_t, uintptr_t
from libc.string cimport memcpy, memset

ctypedef struct Attribute:  # CUlaunchAttribute
    int name
    uint64_t value[8]

ctypedef struct Configuration:  # CUlaunchConfig
    unsigned int grid[3]
    unsigned int block[3]
    unsigned int shared_bytes
    uintptr_t stream
    Attribute* attributes
    unsigned int attribute_count

ctypedef int (*LaunchKernel)(const Configuration*, uintptr_t function, void** parameters, void** extra) noexcept nogil

cdef enum:
    LIMIT = 4096
    PADDING = 16  # the most that follows a struct's last field: the driver reads that too

PARAMETER_LIMIT = LIMIT  # bytes


@cython.final
cdef class Launch:
    """`model` is a CUlaunchConfig with all but the grid and the stream. `layout` is the struct.Struct of the fields."""

    cdef LaunchKernel launch
    cdef uintptr_t function
    cdef Configuration configuration
    cdef object model, pack, size, failure

    def __init__(self, uintptr_t launch, uintptr_t function, model, layout, failure):
        if layout.size > LIMIT:
            raise ValueError(f"fields: expected at most {LIMIT} bytes, got {layout.size}")
        self.launch, self.function, self.failure = <LaunchKernel>launch, function, failure
        self.model, self.pack, self.size = model, layout.pack, layout.size  # the model owns the attributes
        self.configuration = (<Configuration*><uintptr_t>model.getPtr())[0]

    def __call__(self, stream, grid, *values):
        if type(stream) is Notes:
            return stream.add(self, grid, *values)
        cdef bytes packed = self.pack(*values)
        cdef char fields[LIMIT]
        memcpy(fields, <char*>packed, len(packed))
        self.run(self.over(grid), stream, fields)

    cdef Configuration over(self, grid) except *:
        cdef Configuration configuration = self.configuration
        x, y, z = grid if type(grid) is tuple else (grid, 1, 1)
        configuration.grid[0], configuration.grid[1], configuration.grid[2] = x, y, z
        return configuration

    cdef run(self, Configuration configuration, uintptr_t stream, void* fields):
        cdef int status
        configuration.stream = stream
        with nogil:
            status = self.launch(&configuration, self.function, &fields, NULL)
        if status:
            raise self.failure("cuLaunchKernelEx", status)


include "graph.pxi"
include "script.pxi"
