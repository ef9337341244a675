"""Work on PyTorch's GPU tensors where Python would outweigh the GPU: many weights, and calls of one shape."""

import sys

from libc.stdint cimport uintptr_t

ctypedef int (*GetContext)(uintptr_t* context) noexcept nogil


def dense_addresses(weights, tuple shapes, dtype, ordinal):
    """The Addresses (rnnkit/cuda/parameters.py) of tensors that can all be read as they lie, or else None."""
    if weights is None or len(weights) != len(shapes):
        return None
    torch = sys.modules["torch"]
    tensor_type, parameter_type = torch.Tensor, torch.nn.Parameter
    cdef list found = []
    cdef Py_ssize_t index
    for index, weight in enumerate(weights):
        if type(weight) is not parameter_type and type(weight) is not tensor_type:
            return None
        address = dense_address(weight, dtype, ordinal)
        if address is None or weight.shape != shapes[index]:
            return None
        found.append(address)
    found.append(0)
    return found


cdef dense_address(tensor, dtype, ordinal):
    if tensor.dtype is not dtype or tensor.get_device() != ordinal:
        return None
    return None if tensor.is_neg() or not tensor.is_contiguous() else tensor.data_ptr()


cdef class Repeat:
    """Repeats a checked call, which took `x` and gave `y` and `state`, on tensors of the same shapes.

    `backend.prepared(key)` gives what to queue. `get_context` is the address of cuCtxGetCurrent. `shapes` are those
    of the parameters.
    """

    cdef object prepared, key, ordinal, dtype, flag_dtype, x_shape, h_shape, c_shape
    cdef tuple y_layout, h_layout, c_layout, weight_shapes
    cdef object tensor_type, is_grad_enabled, empty, current_device, current_stream, allocate, free
    cdef GetContext get_context
    cdef uintptr_t context
    cdef bint has_cell

    def __init__(self, backend, key, uintptr_t get_context, uintptr_t context, x, y, tuple state, tuple shapes):
        torch = sys.modules["torch"]
        self.prepared, self.key, self.flag_dtype = backend.prepared, key, torch.bool
        self.get_context, self.context = <GetContext>get_context, context
        self.ordinal, self.dtype, self.has_cell = y.get_device(), y.dtype, len(state) == 2
        h, c = state[0], state[len(state) - 1]
        self.x_shape, self.h_shape, self.c_shape = x.shape, h.shape, c.shape
        self.y_layout, self.h_layout, self.c_layout = [(tuple(a.shape), a.stride(), a.dtype) for a in (y, h, c)]
        # This is how torch.compile's code allocates, on the current device: it spares the dispatcher.
        self.tensor_type, self.empty = torch.Tensor, torch._C._dynamo.guards._empty_strided_cuda
        self.weight_shapes, self.is_grad_enabled = shapes, torch.is_grad_enabled
        self.current_device = torch._C._cuda_getDevice
        self.current_stream = torch._C._cuda_getCurrentRawStream
        self.allocate = torch._C._cuda_cudaCachingAllocator_raw_alloc
        self.free = torch._C._cuda_cudaCachingAllocator_raw_delete

    def quick(self, x, state, weights=None, threads=None):
        """As `run`, with the state as users have it: h, or (h, c)."""
        if self.has_cell:
            is_pair = type(state) is tuple and len(state) == 2
            return self.run(x, state, None, None, weights) if state is None or is_pair else None
        result = self.run(x, None if state is None else (state,), None, None, weights)
        return None if result is None else (result[0], result[1][0])

    cpdef tuple run(self, x, tuple state, resets=None, lengths=None, weights=None):
        """(y, state), or None if anything needs more than the checked call did.

        It has `resets`, and `lengths` on the GPU, if that call had them, and the caller has checked their shapes.
        """
        cdef uintptr_t context = 0
        x_at = self.pointer(x, self.x_shape)
        h0_at = 0 if state is None else self.pointer(state[0], self.h_shape)
        c0_at = 0 if state is None or not self.has_cell else self.pointer(state[1], self.c_shape)
        if x_at is None or h0_at is None or c0_at is None or self.get_context(&context) or context != self.context:
            return None
        extras = ()
        if resets is not None or lengths is not None:
            if lengths is not None:
                if type(lengths) is not self.tensor_type:
                    return None
                lengths = lengths.double()
            extras = (
                0 if resets is None else self.address(resets, self.flag_dtype),
                0 if lengths is None else self.address(lengths, lengths.dtype),
            )
            if None in extras:
                return None
        prepared = self.prepared(self.key)
        if prepared is None or self.current_device() != self.ordinal:
            return None
        run, own, workspace_size = prepared[0], prepared[1], prepared[2]
        weights_at = self.addresses(weights) if own is None else own.pointer
        if weights_at is None:
            return None
        stream = self.current_stream(self.ordinal)
        try:
            y, h = self.empty(*self.y_layout), self.empty(*self.h_layout)
            c = self.empty(*self.c_layout) if self.has_cell else None
            workspace = self.allocate(workspace_size, stream) if workspace_size else 0
        except RuntimeError:  # out of memory, which the checked call reports
            return None
        try:
            c_at = c.data_ptr() if self.has_cell else 0
            run(stream, weights_at, workspace, x_at, y.data_ptr(), h0_at, h.data_ptr(), c0_at, c_at, *extras)
        finally:
            if workspace:
                self.free(workspace)
        return y, ((h, c) if self.has_cell else (h,))

    cdef list addresses(self, weights):
        """Those of a call's own weights if they need no gradients, or None."""
        cdef list found = dense_addresses(weights, self.weight_shapes, self.dtype, self.ordinal)
        if found is not None and self.is_grad_enabled():
            for weight in weights:
                if weight.requires_grad:
                    return None
        return found

    cdef pointer(self, tensor, shape):
        """The address of x or a state, which vector loads must be able to read, or None."""
        address = self.address(tensor, self.dtype)
        return None if address is None or <uintptr_t>address % 16 or tensor.shape != shape else address

    cdef address(self, tensor, dtype):
        """That of a tensor that can be read as it lies, or None."""
        if type(tensor) is not self.tensor_type or tensor.requires_grad:
            return None
        return dense_address(tensor, dtype, self.ordinal)
