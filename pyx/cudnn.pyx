"""cuDNN's one call that is made for every batch, with all that does not change bound beforehand."""

from libc.stdint cimport uintptr_t

ctypedef uintptr_t pointer
ctypedef int (*SetStream)(pointer handle, pointer stream) noexcept nogil
ctypedef int (*RNNForward)(
    pointer handle, pointer rnn, int mode, pointer device_lengths,
    pointer x_descriptor, pointer x, pointer y_descriptor, pointer y,
    pointer h_descriptor, pointer h0, pointer h, pointer c_descriptor, pointer c0, pointer c,
    size_t weight_size, pointer weights, size_t workspace_size, pointer workspace, size_t reserve_size, pointer reserve
) noexcept nogil

cdef enum:
    INFERENCE = 0


cdef class Forward:
    """cudnnRNNForward on a stream. `owners` hold the handle, then the descriptors of the RNN, x, y, h and c."""

    cdef SetStream set_stream
    cdef RNNForward forward
    cdef object failure, lock, owners
    cdef pointer handle, rnn, x, y, h, c
    cdef size_t weight_size, workspace_size

    def __init__(self, pointer set_stream, pointer forward, failure, lock, owners, size_t weight_size,
                 size_t workspace_size):
        self.set_stream, self.forward = <SetStream>set_stream, <RNNForward>forward
        self.failure, self.lock, self.owners = failure, lock, owners
        self.handle, self.rnn, self.x, self.y, self.h, self.c = [owner.handle for owner in owners]
        self.weight_size, self.workspace_size = weight_size, workspace_size

    def __call__(self, pointer stream, pointer weights, pointer workspace, pointer x, pointer y, pointer h0, pointer h,
                 pointer c0, pointer c):
        cdef int status
        with self.lock:
            with nogil:
                status = self.set_stream(self.handle, stream)
            if status:
                raise self.failure("SetStream", status)
            with nogil:
                status = self.forward(self.handle, self.rnn, INFERENCE, 0, self.x, x, self.y, y, self.h, h0, h,
                                      self.c, c0, c, self.weight_size, weights, self.workspace_size, workspace, 0, 0)
        if status:
            raise self.failure("RNNForward", status)
