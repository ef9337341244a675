"""The boundary to the CPU kernels: arrays become pointers, and the GIL is released."""

cimport numpy as cnp
from cpython.exc cimport PyErr_Occurred
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from kernels cimport (
    RK_MAX_STAGES,
    RK_OK,
    RK_OUT_OF_MEMORY,
    RkActivation,
    RkCall,
    RkDivision,
    RkGradients,
    RkNetwork,
    RkPass,
    RkStage,
    RkStageGradients,
    RkStatus,
    RkTape,
    RkVariant,
    rk_backward,
    rk_forward,
    rk_isa_supported,
    rk_network_create,
    rk_network_destroy,
    rk_network_prepare,
    rk_tape_create,
    rk_tape_destroy,
    rk_use_blas,
)
from libc.stdint cimport int64_t, uint8_t, uint64_t, uintptr_t
from libc.string cimport memset

import numpy as np

from rnnkit.cpu import threads

cdef extern from "Python.h":
    int check_signals "PyErr_CheckSignals" () noexcept

cnp.import_array()

cdef enum:
    CACHE_LINE = 64


def isa_supported(int isa):
    return rk_isa_supported(isa)


def use_blas(uintptr_t sgemm, uintptr_t sgemv, uintptr_t dgemm, uintptr_t dgemv):
    rk_use_blas(<void*>sgemm, <void*>sgemv, <void*>dgemm, <void*>dgemv)


cdef int interrupted() noexcept with gil:
    """Runs Python's signal handlers. What one raises stays pending on this thread until `run` returns."""
    return check_signals()


cdef void* address(array) noexcept:
    return NULL if array is None else cnp.PyArray_DATA(<cnp.ndarray>array)


cdef int check(RkStatus status) except -1:
    if status == RK_OUT_OF_MEMORY:
        raise MemoryError("out of memory for the call's scratch")
    return -1 if PyErr_Occurred() else 0


cdef RkActivation activation_of(activation):
    return RkActivation(activation.kind, activation.alpha, activation.beta)


cdef class Kernel:
    """A network's packed weights, and calls on them.

    `choose(sequences, longest, rows, threads)` returns the Division for a call.
    """

    cdef RkNetwork* network
    cdef list kept  # what the network points to: for each pass and stage, its equation's name and its arrays
    cdef object dtype, choose
    cdef int type_number, parts
    cdef bint can_step
    cdef cnp.npy_intp passes, directions, input_width
    cdef cnp.npy_intp widths[2]  # of h and c
    cdef dict prepared  # each Division that the weights are packed for, as the bytes of an RkDivision
    cdef RkDivision step_division  # for the batch size and thread limit of the last step
    cdef cnp.npy_intp step_sequences
    cdef object step_threads

    def __init__(self, network, int isa, choose):
        config = network.config
        self.kept, self.prepared, self.choose = [], {}, choose
        self.dtype = np.dtype(config.dtype)
        self.type_number, self.parts = self.dtype.num, len(config.state_widths)
        self.directions, self.input_width = config.directions, config.input_size
        self.passes = config.num_layers * config.directions
        self.widths[0], self.widths[1] = config.state_widths[0], config.hidden_size
        self.can_step = config.directions == 1 and not config.reverse
        cdef RkPass* passes = <RkPass*>PyMem_Calloc(self.passes, sizeof(RkPass))
        try:
            if passes:
                for index in range(self.passes):
                    self.describe_pass(&passes[index], network, index // self.directions, index % self.directions)
                self.network = rk_network_create(isa, self.dtype.itemsize, config.num_layers, self.directions, passes)
        finally:
            PyMem_Free(passes)
        if not self.network:
            raise MemoryError("out of memory for the layer's weights")

    def __dealloc__(self):
        rk_network_destroy(self.network)

    cdef void describe_pass(self, RkPass* described, network, int layer, int direction):
        stages, options = network.stages(layer, direction), network.config.cell_options[direction]
        described.stage_count, described.reverse = len(stages), network.config.reverse or direction == 1
        cdef RkVariant* variant = &described.variant
        variant.gate, variant.candidate = activation_of(options.gate), activation_of(options.candidate)
        variant.cell, variant.clip = activation_of(options.cell), options.clip or 0
        variant.peepholes, variant.coupled_gates = options.peepholes, options.coupled_gates
        variant.origin_mode = options.origin_mode
        cdef bytes equation
        self.kept.append([])
        for index, stage in enumerate(stages):
            equation = stage.equation.encode()
            recurrent, input, bias, constants = dense = [
                None if array is None else np.ascontiguousarray(array, self.dtype) for array in stage[1:]
            ]
            self.kept[len(self.kept) - 1].append((equation, dense))
            described.stages[index] = RkStage(
                equation, recurrent.shape[1], recurrent.shape[2], 0 if input is None else input.shape[2],
                address(recurrent), address(input), address(bias), address(constants),
            )

    cdef RkDivision prepare(self, division):
        """Packing holds the GIL, which keeps two threads from doing it at once."""
        cdef RkDivision converted
        cdef bytes known = self.prepared.get(division)
        if known is not None:
            return (<RkDivision*><char*>known)[0]
        converted = division._asdict()
        if rk_network_prepare(self.network, &converted) != RK_OK:
            raise MemoryError("out of memory for the layer's packed weights")
        if len(self.prepared) >= 256:
            self.prepared.clear()
        self.prepared[division] = (<char*>&converted)[:sizeof(RkDivision)]
        return converted

    cdef int run(self, RkCall* call, RkDivision division, int thread_limit) except -1:
        cdef RkStatus status
        call.interrupted = interrupted
        with nogil:
            status = rk_forward(self.network, call, &division, thread_limit)
        return check(status)

    cdef object dense(self, array, int type_number, cnp.npy_intp size):
        """`array`, copied only if need be. Its size is checked again, as another thread may have changed it."""
        array = cnp.PyArray_FROM_OTF(array, type_number, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST)
        if cnp.PyArray_SIZE(array) != size:
            raise ValueError(f"expected an array of {size} elements, got shape {array.shape}")
        return array

    cdef object new_state(self, RkCall* call, bint batched):
        cdef cnp.npy_intp shape[3]
        cdef int part
        shape[0], shape[1] = self.passes, call.sequences
        state = []
        for part in range(self.parts):
            shape[1 + batched] = self.widths[part]
            array = cnp.PyArray_EMPTY(2 + batched, shape, self.type_number, 0)
            call.final[part] = address(array)
            state.append(array)
        return tuple(state)

    cdef object new_output(self, cnp.ndarray x, int part):
        """Shaped as x but for its width. Aligned to a cache line, so that no store is split and no line shared."""
        cdef cnp.npy_intp shape[3]
        cdef int axis, rank = x.ndim
        for axis in range(rank - 1):
            shape[axis] = x.shape[axis]
        shape[rank - 1] = self.directions * self.widths[part]
        cdef cnp.npy_intp size = cnp.PyArray_MultiplyList(shape, rank) + CACHE_LINE // 4
        block = cnp.PyArray_EMPTY(1, &size, self.type_number, 0)
        cdef uintptr_t start = (<uintptr_t>address(block) + CACHE_LINE - 1) & ~(<uintptr_t>CACHE_LINE - 1)
        output = cnp.PyArray_SimpleNewFromData(rank, shape, self.type_number, <void*>start)
        cnp.set_array_base(output, block)
        return output

    def forward(
        self, x, batch, state, resets, bint batched, bint return_cells, division, int thread_limit, Tape tape=None
    ):
        """Takes NumPy arrays whose shapes fit the layer and `batch`, and returns (y, state, cells)."""
        cdef RkCall call
        cdef int part
        memset(&call, 0, sizeof(call))
        call.sequences, call.rows, call.steps = batch.size, batch.rows, batch.steps
        lengths, offsets = batch.lengths, batch.offsets
        call.lengths, call.offsets = <const int64_t*>address(lengths), <const int64_t*>address(offsets)
        call.step_stride = batch.step_stride
        call.sequence_stride = 1 if batch.layout == "time_major" else call.steps
        x = self.dense(x, self.type_number, call.rows * self.input_width)
        if resets is not None:
            resets = self.dense(resets if tape is None else resets.copy(), cnp.NPY_BOOL, call.rows)
        call.x, call.resets = address(x), <const uint8_t*>address(resets)
        initial = []
        for part in range(0 if state is None else self.parts):
            array = self.dense(state[part], self.type_number, self.passes * call.sequences * self.widths[part])
            initial.append(array)
            call.initial[part] = address(array)
        y, cells = self.new_output(x, 0), self.new_output(x, 1) if return_cells else None
        call.y, call.cells = address(y), address(cells)
        final = self.new_state(&call, batched)
        if tape is not None:
            tape.start(self, &call, x.shape, (lengths, offsets, resets))
        self.run(&call, self.prepare(division), thread_limit)
        return y, final, cells

    cdef bint is_ready(self, array, int rank, cnp.npy_intp width) noexcept:
        return (
            type(array) is cnp.ndarray and cnp.PyArray_TYPE(array) == self.type_number
            and cnp.PyArray_ISCARRAY_RO(array) and cnp.PyArray_NDIM(array) == rank
            and cnp.PyArray_DIM(array, rank - 1) == width
        )

    def step(self, x, state):
        """`Layer.step` on arrays that need no conversion. Returns None for anything else, valid or not."""
        cdef bint batched = self.is_ready(x, 2, self.input_width)
        if not self.can_step or not (batched or self.is_ready(x, 1, self.input_width)):
            return None
        cdef RkCall call
        cdef int part
        memset(&call, 0, sizeof(call))
        call.sequences = call.rows = cnp.PyArray_DIM(x, 0) if batched else 1
        call.steps = call.sequence_stride = 1
        call.x = address(x)
        if state is not None:
            if self.parts == 2 and (type(state) is not tuple or len(<tuple>state) != 2):
                return None
            for part in range(self.parts):
                array = (<tuple>state)[part] if self.parts == 2 else state
                if not self.is_ready(array, 2 + batched, self.widths[part]) or cnp.PyArray_DIM(array, 0) != self.passes:
                    return None
                if batched and cnp.PyArray_DIM(array, 1) != call.sequences:
                    return None
                call.initial[part] = address(array)

        thread_limit = threads.limit or threads.get_num_threads()
        if call.sequences != self.step_sequences or thread_limit is not self.step_threads:
            self.step_division = self.prepare(self.choose(call.sequences, 1, call.sequences, thread_limit))
            self.step_sequences, self.step_threads = call.sequences, thread_limit
        cdef cnp.npy_intp shape[2]
        shape[0], shape[1] = call.sequences, self.widths[0]
        y = cnp.PyArray_EMPTY(1 + batched, shape + 1 - batched, self.type_number, 0)
        call.y = address(y)
        final = self.new_state(&call, batched)
        self.run(&call, self.step_division, thread_limit)
        return y, (final if self.parts == 2 else (<tuple>final)[0])


cdef class Tape:
    """What one `Kernel.forward` keeps for its gradients, weights included. Any number of threads may use it at once."""

    cdef RkTape* tape
    cdef Kernel kernel
    cdef double dropout
    cdef uint64_t seed
    cdef cnp.npy_intp sequences, rows
    cdef object x_shape
    cdef object kept  # the arrays that the tape points to

    def __init__(self, double dropout, uint64_t seed):
        self.dropout, self.seed = dropout, seed

    def __dealloc__(self):
        rk_tape_destroy(self.tape)

    cdef int start(self, Kernel kernel, RkCall* call, x_shape, kept) except -1:
        self.kernel, self.x_shape, self.kept = kernel, x_shape, kept
        self.sequences, self.rows = call.sequences, call.rows
        call.interrupted = interrupted
        call.tape = self.tape = rk_tape_create(kernel.network, call, self.dropout, self.seed)
        if not self.tape:
            raise MemoryError("out of memory for what the gradients need of the call")
        return 0

    cdef list new_stage_gradients(self, RkStageGradients* pointers, new):
        passes = []
        for index, stages in enumerate(self.kernel.kept):
            passes.append([])
            for stage, (equation, weights) in enumerate(stages):
                recurrent, input, bias, constants = arrays = [
                    None if array is None else new(array.shape, array.dtype) for array in weights
                ]
                pointers[<int>index * RK_MAX_STAGES + <int>stage] = RkStageGradients(
                    address(recurrent), address(input), address(bias), address(constants)
                )
                passes[index].append([equation.decode(), *arrays])
        return passes

    def backward(
        self, dy, dstate, dcells, bint wants_x, bint wants_weights, int64_t real_rows, division, int threads, int thread_limit
    ):
        """Returns the gradients of x, of the initial state, and of each pass's Stage fields; None if unwanted.

        dy, dcells and each part of dstate are NumPy arrays shaped as the call's results, or None for zeros.
        """
        cdef Kernel kernel = self.kernel
        cdef RkGradients gradients
        cdef RkDivision converted = division._asdict()
        cdef RkStatus status
        cdef int part
        memset(&gradients, 0, sizeof(gradients))
        dy, dcells = [
            None if array is None else kernel.dense(array, kernel.type_number, self.rows * kernel.directions * width)
            for array, width in ((dy, kernel.widths[0]), (dcells, kernel.widths[1]))
        ]
        state = []
        for part in range(kernel.parts):
            state.append(np.zeros((kernel.passes, self.sequences, kernel.widths[part]), kernel.dtype))
            if dstate[part] is not None:
                state[part].reshape(dstate[part].shape)[...] = dstate[part]
            gradients.state[part] = address(state[part])
        dx = (np.empty if real_rows == self.rows else np.zeros)(self.x_shape, kernel.dtype) if wants_x else None
        gradients.y, gradients.cells, gradients.x = address(dy), address(dcells), address(dx)
        pointers = np.empty(kernel.passes * RK_MAX_STAGES * sizeof(RkStageGradients), np.uint8)
        weights = None
        if wants_weights:
            gradients.stages = <RkStageGradients*>address(pointers)
            weights = self.new_stage_gradients(<RkStageGradients*>gradients.stages, np.empty if real_rows else np.zeros)
        with nogil:
            status = rk_backward(self.tape, &gradients, &converted, threads, thread_limit)
        check(status)
        return dx, state, weights
