"""The boundary to the CPU kernels: arrays become pointers, and the GIL is released."""

cimport numpy as cnp
from cpython.exc cimport PyErr_Occurred
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from kernels cimport (
    RK_OK,
    RK_OUT_OF_MEMORY,
    RkActivation,
    RkCall,
    RkDivision,
    RkGradients,
    RkNetwork,
    RkPass,
    RkPlace,
    RkStage,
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

import math

import numpy as np

from rnnkit import arrays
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


cdef object addresses(list dense):
    return np.array([<uintptr_t>address(array) for array in dense], np.uintp)


cdef int check(RkStatus status) except -1:
    if status == RK_OUT_OF_MEMORY:
        raise MemoryError("out of memory for the call's scratch")
    return -1 if PyErr_Occurred() else 0


cdef RkActivation activation_of(activation):
    return RkActivation(activation.kind, activation.alpha, activation.beta)


cdef RkPlace place_of(network, int layer, int direction, stage, gates):
    if gates is None:
        return RkPlace(0, 0, 0)
    parameter, offset, _ = network.place(layer, direction, stage, gates)
    return RkPlace(parameter, gates.size, offset * np.dtype(network.config.dtype).itemsize)


cdef void describe_pass(RkPass* described, network, list equations, int layer, int direction):
    options = network.config.cell_options[direction]
    described.stage_count, described.reverse = len(network.layout), network.config.reverse or direction == 1
    cdef RkVariant* variant = &described.variant
    variant.gate, variant.candidate = activation_of(options.gate), activation_of(options.candidate)
    variant.cell, variant.clip = activation_of(options.cell), options.clip or 0
    variant.peepholes, variant.coupled_gates = options.peepholes, options.coupled_gates
    variant.origin_mode = options.origin_mode
    cdef RkStage* target
    for index, stage in enumerate(network.layout):
        target = &described.stages[<int>index]
        target.equation, target.units = <bytes>equations[index], stage.units
        target.recurrent_depth = network.place(layer, direction, stage, stage.recurrent).shape[2]
        target.input_depth = network.config.layer_input_size(layer) if stage.input else 0
        target.recurrent = place_of(network, layer, direction, stage, stage.recurrent)
        target.input = place_of(network, layer, direction, stage, stage.input)
        target.constants = place_of(network, layer, direction, stage, stage.constants)
        for slot, gates in enumerate(stage.biases):
            target.biases[<int>slot] = place_of(network, layer, direction, stage, gates)


cdef class Bound:
    """A network on one set of parameters."""

    cdef RkNetwork* network
    cdef list parameters  # which it points to

    def __dealloc__(self):
        rk_network_destroy(self.network)


cdef class Kernel:
    """Calls on a network: with its own weights, packed once, or with those that each call brings.

    `choose(sequences, longest, rows, threads)` returns the Division for a call.
    """

    cdef RkPass* described
    cdef Bound own  # None if the network has no weights
    cdef list equations  # their names, which `described` points to
    cdef dict shapes
    cdef object dtype, choose
    cdef int isa, type_number, item_size, parts
    cdef bint can_step
    cdef cnp.npy_intp passes, directions, input_width
    cdef cnp.npy_intp widths[2]  # of h and c
    cdef dict converted  # each Division as the bytes of an RkDivision
    cdef RkDivision step_division  # for the batch size and thread limit of the last step
    cdef cnp.npy_intp step_sequences
    cdef object step_threads

    def __init__(self, network, int isa, choose):
        config = network.config
        self.isa, self.shapes, self.converted, self.choose = isa, network.shapes, {}, choose
        self.dtype = np.dtype(config.dtype)
        self.type_number, self.item_size, self.parts = self.dtype.num, self.dtype.itemsize, len(config.state_widths)
        self.directions, self.input_width = config.directions, config.input_size
        self.passes = config.num_layers * config.directions
        self.widths[0], self.widths[1] = config.state_widths[0], config.hidden_size
        self.can_step = config.directions == 1 and not config.reverse and network.weights is not None
        self.equations = [stage.equation.encode() for stage in network.layout]
        self.described = <RkPass*>PyMem_Calloc(self.passes, sizeof(RkPass))
        if not self.described:
            raise MemoryError("out of memory for the layer's description")
        for index in range(self.passes):
            layer, direction = divmod(index, self.directions)
            describe_pass(&self.described[index], network, self.equations, layer, direction)
        self.own = None if network.weights is None else self.bind(network.weights.values())

    def __dealloc__(self):
        PyMem_Free(self.described)

    cdef Bound bind(self, weights):
        cdef Bound bound = Bound.__new__(Bound)
        bound.parameters = []
        for (key, shape), weight in zip(self.shapes.items(), weights, strict=True):
            if weight.shape != shape:
                raise ValueError(f"{key}: expected shape {shape}, got {tuple(weight.shape)}")
            bound.parameters.append(self.dense(arrays.to_numpy(weight), self.type_number, math.prod(shape)))
        pointers = addresses(bound.parameters)
        bound.network = rk_network_create(
            self.isa, self.item_size, self.passes // self.directions, self.directions, self.described,
            <const void**>address(pointers),
        )
        if not bound.network:
            raise MemoryError("out of memory for the layer's weights")
        return bound

    cdef RkDivision prepare(self, Bound bound, division):
        """Packing holds the GIL, which keeps two threads from doing it at once."""
        cdef RkDivision converted
        cdef bytes known = self.converted.get(division)
        if known is None:
            converted = division._asdict()
            if len(self.converted) >= 256:
                self.converted.clear()
            self.converted[division] = (<char*>&converted)[:sizeof(RkDivision)]
        else:
            converted = (<RkDivision*><char*>known)[0]
        if rk_network_prepare(bound.network, &converted) != RK_OK:
            raise MemoryError("out of memory for the layer's packed weights")
        return converted

    cdef int run(self, Bound bound, RkCall* call, RkDivision division, int thread_limit) except -1:
        cdef RkStatus status
        call.interrupted = interrupted
        with nogil:
            status = rk_forward(bound.network, call, &division, thread_limit)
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
        self, x, batch, state, resets, bint batched, bint return_cells, division, int thread_limit, Tape tape, weights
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
        cdef Bound bound = self.own or self.bind(weights)
        if tape is not None:
            tape.start(self, bound, &call, x.shape, (bound, lengths, offsets, resets))
        self.run(bound, &call, self.prepare(bound, division), thread_limit)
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
            self.step_division = self.prepare(self.own, self.choose(call.sequences, 1, call.sequences, thread_limit))
            self.step_sequences, self.step_threads = call.sequences, thread_limit
        cdef cnp.npy_intp shape[2]
        shape[0], shape[1] = call.sequences, self.widths[0]
        y = cnp.PyArray_EMPTY(1 + batched, shape + 1 - batched, self.type_number, 0)
        call.y = address(y)
        final = self.new_state(&call, batched)
        self.run(self.own, &call, self.step_division, thread_limit)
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

    cdef int start(self, Kernel kernel, Bound bound, RkCall* call, x_shape, kept) except -1:
        self.kernel, self.x_shape, self.kept = kernel, x_shape, kept
        self.sequences, self.rows = call.sequences, call.rows
        call.interrupted = interrupted
        call.tape = self.tape = rk_tape_create(bound.network, call, self.dropout, self.seed)
        if not self.tape:
            raise MemoryError("out of memory for what the gradients need of the call")
        return 0

    def backward(
        self, dy, dstate, dcells, bint wants_x, bint wants_weights, int64_t real_rows, division, int wanted_threads,
        int thread_limit,
    ):
        """Returns the gradients of x, of the initial state, and of the parameters; None if unwanted.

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
        weights = None
        if wants_weights:
            weights = [(np.empty if real_rows else np.zeros)(shape, kernel.dtype) for shape in kernel.shapes.values()]
            pointers = addresses(weights)
            gradients.parameters = <void**>address(pointers)
        with nogil:
            status = rk_backward(self.tape, &gradients, &converted, wanted_threads, thread_limit)
        check(status)
        return dx, state, weights
