"""cuLaunchKernelEx with all that does not change bound beforehand: a short call is mostly its launches."""

from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

ctypedef struct Configuration:  # CUlaunchConfig
    unsigned int grid[3]
    unsigned int block[3]
    unsigned int shared_bytes
    uintptr_t stream
    void* attributes
    unsigned int attribute_count

ctypedef int (*LaunchKernel)(const Configuration*, uintptr_t function, void** parameters, void** extra) noexcept nogil

cdef enum:
    LIMIT = 4096

PARAMETER_LIMIT = LIMIT  # bytes


cdef class Launch:
    """`model` is a CUlaunchConfig with all but the grid and the stream. `layout` is the struct.Struct of the fields."""

    cdef LaunchKernel launch
    cdef uintptr_t function
    cdef Configuration configuration
    cdef object model, pack, failure

    def __init__(self, uintptr_t launch, uintptr_t function, model, layout, failure):
        if layout.size > LIMIT:
            raise ValueError(f"fields: expected at most {LIMIT} bytes, got {layout.size}")
        self.launch, self.function = <LaunchKernel>launch, function
        self.model, self.pack, self.failure = model, layout.pack, failure  # the model owns the attributes
        self.configuration = (<Configuration*><uintptr_t>model.getPtr())[0]

    def __call__(self, uintptr_t stream, grid, *values):
        cdef Configuration configuration = self.configuration
        cdef bytes packed = self.pack(*values)
        cdef char fields[LIMIT]  # the driver also reads the struct's padding
        cdef void* parameters = fields
        cdef int status
        memcpy(fields, <char*>packed, len(packed))
        x, y, z = grid if type(grid) is tuple else (grid, 1, 1)
        configuration.grid[0], configuration.grid[1], configuration.grid[2] = x, y, z
        configuration.stream = stream
        with nogil:
            status = self.launch(&configuration, self.function, &parameters, NULL)
        if status:
            raise self.failure("cuLaunchKernelEx", status)
