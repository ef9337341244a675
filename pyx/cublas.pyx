"""cuBLAS's one call that is made for every layer or step, with all that does not change bound beforehand."""

from libc.stdint cimport uintptr_t

ctypedef uintptr_t pointer
ctypedef int (*SetStream)(pointer handle, pointer stream) noexcept nogil
ctypedef int (*SetWorkspace)(pointer handle, pointer workspace, size_t size) noexcept nogil
ctypedef int (*GemmStridedBatched)(
    pointer handle, int a_operation, int b_operation, int m, int n, int k, const void* alpha,
    pointer a, int a_type, int a_pitch, long long a_stride, pointer b, int b_type, int b_pitch, long long b_stride,
    const void* beta, pointer c, int c_type, int c_pitch, long long c_stride, int count, int compute, int algorithm
) noexcept nogil

cdef enum:
    COMPUTE_64F = 70
    ANY_ALGORITHM = -1

cdef float[2] FLOATS = [0, 1]
cdef double[2] DOUBLES = [0, 1]


cdef class Multiply:
    """Row-major products of x [rows, depth] with weights [depth, width], either of which may lie transposed."""

    cdef SetStream set_stream
    cdef SetWorkspace set_workspace
    cdef GemmStridedBatched gemm
    cdef object failure, lock, shared
    cdef pointer handle
    cdef size_t workspace_size
    cdef int operand_type, result_type, compute
    cdef bint x_transposed, weights_transposed

    def __init__(self, functions, failure, lock, shared, size_t workspace_size, types, transposed):
        self.set_stream = <SetStream><pointer>functions[0]
        self.set_workspace = <SetWorkspace><pointer>functions[1]
        self.gemm = <GemmStridedBatched><pointer>functions[2]
        self.failure, self.lock, self.shared, self.handle = failure, lock, shared, shared.owner.handle
        self.workspace_size = workspace_size
        self.operand_type, self.result_type, self.compute = types
        self.x_transposed, self.weights_transposed = transposed

    def __call__(self, stream, *arguments):
        return self.queue(stream, *arguments) if type(stream) is int else stream.add(self.queue, *arguments)

    def queue(self, pointer stream, pointer workspace, pointer x, pointer weights, pointer result, int rows, int width,
              int depth, int x_pitch, int weights_pitch, int result_pitch, bint add=False, int count=1,
              long long rows_apart=0):
        cdef bint wide = self.compute == COMPUTE_64F
        cdef const void* alpha = <void*>&DOUBLES[1] if wide else <void*>&FLOATS[1]
        cdef const void* beta = <void*>&DOUBLES[add] if wide else <void*>&FLOATS[add]
        cdef long long weights_apart = <long long>weights_pitch * (width if self.weights_transposed else depth)
        cdef int status
        with self.lock:
            with nogil:
                # Setting the stream drops the workspace, so that comes second.
                status = (
                    self.set_stream(self.handle, stream)
                    or self.set_workspace(self.handle, workspace, self.workspace_size)
                    or self.gemm(self.handle, self.weights_transposed, self.x_transposed, width, rows, depth, alpha,
                                 weights, self.operand_type, weights_pitch, weights_apart,
                                 x, self.operand_type, x_pitch, rows_apart * x_pitch, beta,
                                 result, self.result_type, result_pitch, rows_apart * result_pitch,
                                 count, self.compute, ANY_ALGORITHM)
                )
        if status:
            raise self.failure("cublasGemmStridedBatchedEx", status)
