"""Calls of one shape on PyTorch's GPU tensors, such as a stream of steps, where Python would outweigh the work."""

import sys

from libc.stdint cimport uintptr_t

ctypedef int (*GetContext)(uintptr_t* context) noexcept nogil


cdef class Repeat:
    """Repeats a checked call, which took `x` and gave `y` and `state`, on tensors of the same shapes.

    `backend.prepared(batch)` gives what to queue. `get_context` is the address of cuCtxGetCurrent.
    """

    cdef object prepared, batch, ordinal, dtype, x_shape, h_shape, c_shape, y_like, h_like, c_like
    cdef object tensor_type, empty_like, current_stream, allocate, free
    cdef GetContext get_context
    cdef uintptr_t context
    cdef bint has_cell

    def __init__(self, backend, batch, uintptr_t get_context, uintptr_t context, x, y, tuple state):
        torch = sys.modules["torch"]
        self.prepared, self.batch = backend.prepared, batch
        self.get_context, self.context = <GetContext>get_context, context
        self.ordinal, self.dtype, self.has_cell = y.get_device(), y.dtype, len(state) == 2
        h, c = state[0], state[len(state) - 1]
        self.x_shape, self.h_shape, self.c_shape = x.shape, h.shape, c.shape
        element = y.new_empty(())  # empty_like is the quickest way to a new tensor, and its model needs no memory
        self.y_like, self.h_like, self.c_like = element.expand_as(y), element.expand_as(h), element.expand_as(c)
        self.tensor_type, self.empty_like = torch.Tensor, torch.empty_like
        self.current_stream = torch._C._cuda_getCurrentRawStream
        self.allocate = torch._C._cuda_cudaCachingAllocator_raw_alloc
        self.free = torch._C._cuda_cudaCachingAllocator_raw_delete

    def step(self, x, state):
        """As `run`, with the state as users have it: h, or (h, c)."""
        if self.has_cell:
            return self.run(x, state) if state is None or type(state) is tuple and len(state) == 2 else None
        result = self.run(x, None if state is None else (state,))
        return None if result is None else (result[0], result[1][0])

    cpdef tuple run(self, x, tuple state):
        """(y, state), or None if anything needs more than the checked call did."""
        cdef uintptr_t context = 0
        x_at = self.pointer(x, self.x_shape)
        h0_at = 0 if state is None else self.pointer(state[0], self.h_shape)
        c0_at = 0 if state is None or not self.has_cell else self.pointer(state[1], self.c_shape)
        if x_at is None or h0_at is None or c0_at is None or self.get_context(&context) or context != self.context:
            return None
        prepared = self.prepared(self.batch)
        if prepared is None:
            return None
        run, weights, workspace_size = prepared[0], prepared[1], prepared[2]
        y, h = self.empty_like(self.y_like), self.empty_like(self.h_like if state is None else state[0])
        c = self.empty_like(self.c_like if state is None else state[1]) if self.has_cell else None
        stream = self.current_stream(self.ordinal)
        workspace = self.allocate(workspace_size, stream) if workspace_size else 0
        try:
            c_at = c.data_ptr() if self.has_cell else 0
            run(stream, weights.pointer, workspace, x_at, y.data_ptr(), h0_at, h.data_ptr(), c0_at, c_at)
        finally:
            if workspace:
                self.free(workspace)
        return y, ((h, c) if self.has_cell else (h,))

    cdef pointer(self, tensor, shape):
        """The address of a tensor that can be read as it lies, or None."""
        if type(tensor) is not self.tensor_type or tensor.dtype is not self.dtype or tensor.shape != shape:
            return None
        if tensor.get_device() != self.ordinal or tensor.requires_grad or tensor.is_neg() or not tensor.is_contiguous():
            return None
        address = tensor.data_ptr()
        return None if <uintptr_t>address % 16 else address
