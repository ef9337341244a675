"""The boundary to the CPU kernels: arrays become pointers, and the GIL is released."""

from cpython.exc cimport PyErr_Occurred
from kernels cimport (
    RK_OK,
    RK_OUT_OF_MEMORY,
    RkCall,
    RkDivision,
    RkGradients,
    RkStatus,
    RkTape,
    rk_backward,
    rk_forward,
    rk_isa_supported,
    rk_network_prepare,
    rk_tape_create,
    rk_tape_destroy,
    rk_use_blas,
)
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

import math

from rnnkit.cpu import threads

include "host_arrays.pxi"
include "cpu_network.pxi"

cdef extern from "Python.h":
    int check_signals "PyErr_CheckSignals" () noexcept

cdef enum:
    KEPT_DIVISIONS = 1024


def isa_supported(int isa):
    return rk_isa_supported(isa)


def use_blas(uintptr_t sgemm, uintptr_t sgemv, uintptr_t dgemm, uintptr_t dgemv):
    rk_use_blas(<void*>sgemm, <void*>sgemv, <void*>dgemm, <void*>dgemv)


cdef int interrupted() noexcept with gil:
    """Runs Python's signal handlers. What one raises stays pending on this thread until `run` returns."""
    return check_signals()


cdef int check(RkStatus status) except -1:
    if status == RK_OUT_OF_MEMORY:
        raise MemoryError("out of memory for the call's scratch")
    return -1 if PyErr_Occurred() else 0


cdef bytes division_bytes(division):
    cdef RkDivision converted = division._asdict()
    return (<char*>&converted)[:sizeof(RkDivision)]


cdef class Kernel:
    """Calls on a network: with its own weights, packed once, or with those that each call brings.

    `choose(sequences, longest, rows, threads)` returns the Division for a call.
    """

    cdef Description description
    cdef Bound own  # None if the network has no weights
    cdef object choose, input_width, passes
    cdef tuple state_widths, output_widths  # of h and c; of y and cells
    cdef int type_number
    cdef bint can_step, batch_first
    cdef dict divisions  # by the arguments of `choose`; the network's own weights are packed for them

    def __init__(self, network, int isa, choose):
        config = network.config
        self.description, self.divisions, self.choose = Description(network, isa), {}, choose
        self.type_number, self.batch_first = self.description.type_number, config.batch_first
        self.input_width, self.passes = config.input_size, config.num_layers * config.directions
        self.state_widths = config.state_widths
        self.output_widths = tuple([config.directions * width for width in config.state_widths])
        self.can_step = config.directions == 1 and not config.reverse
        self.own = None if network.weights is None else self.description.bind(list(network.weights.values()), True)

    cdef Bound bound_to(self, weights):
        return self.description.bind(weights, True) if self.own is None else self.own

    cdef bytes division(self, tuple key):
        """Packing holds the GIL, which keeps two threads from doing it at once."""
        cdef bytes division = self.divisions.get(key)
        if division is None:
            division = division_bytes(self.choose(*key))
            if self.own is not None and rk_network_prepare(self.own.network, <RkDivision*><char*>division) != RK_OK:
                raise MemoryError("out of memory for the layer's packed weights")
            if len(self.divisions) >= KEPT_DIVISIONS:
                self.divisions.clear()
            self.divisions[key] = division
        return division

    cdef tuple run(self, Bound bound, RkCall* call, tuple extent, limit, tuple lead, tuple state_lead, bint as_tensor):
        """Makes y [*lead, width] and the state, and runs the call. `extent` is `choose`'s first three arguments."""
        cdef int part
        y = new_array(lead + self.output_widths[:1], self.type_number)
        call.y, call.interrupted = address(y), interrupted
        state = [new_array(state_lead + (width,), self.type_number) for width in self.state_widths]
        for part in range(len(state)):
            call.final[part] = address(state[part])
            state[part] = public(state[part], as_tensor)
        limit = limit or threads.limit or threads.get_num_threads()
        division = self.division(extent + (limit,))
        cdef const RkDivision* converted = <RkDivision*><char*>division
        cdef int thread_limit = limit
        cdef RkStatus status
        with nogil:
            status = rk_forward(bound.network, call, converted, thread_limit)
        check(status)
        return public(y, as_tensor), tuple(state)

    def forward(self, given, tuple extent, Tape tape):
        """Takes a Call, and returns the fields of its Result."""
        x, batch, state, state_lead, resets, return_cells, weights, thread_limit = given
        cdef RkCall call
        cdef int part
        memset(&call, 0, sizeof(call))
        call.sequences, call.rows, call.steps = batch.size, batch.rows, batch.steps
        call.lengths, call.offsets = <const int64_t*>address(batch.lengths), <const int64_t*>address(batch.offsets)
        call.step_offsets = <const int64_t*>address(batch.step_offsets)
        call.step_stride, call.sequence_stride = batch.step_stride, call.steps if batch.layout == "batch_major" else 1
        lead, kept, recorded = tuple(x.shape)[:len(x.shape) - 1], [], [batch]
        if math.prod(lead) != call.rows:
            raise ValueError(f"x: expected {call.rows} rows, got shape {tuple(x.shape)}")
        call.x = dense_address("x", x, self.type_number, lead + (self.input_width,), kept)
        if resets is not None:
            resets = resets if tape is None else np.array(arrays.to_numpy(resets))
            call.resets = <const uint8_t*>dense_address("resets", resets, cnp.NPY_BOOL, lead, recorded)
        for part in range(0 if state is None else len(self.state_widths)):
            shape = state_lead + (self.state_widths[part],)
            call.initial[part] = dense_address("state", state[part], self.type_number, shape, kept)
        cells = new_array(lead + self.output_widths[1:], self.type_number) if return_cells else None
        call.cells = address(cells)
        cdef Bound bound = self.bound_to(weights)
        cdef bint as_tensor = is_tensor(x) or arrays.is_torch(x)
        if tape is not None:
            tape.kernel, tape.weights, tape.kept, tape.as_tensor = self, weights, recorded, as_tensor
            tape.lead, tape.state_lead, tape.real_rows = lead, state_lead, extent[2]
            tape.start(bound, &call)
        return *self.run(bound, &call, extent, thread_limit, lead, state_lead, as_tensor), public(cells, as_tensor)

    def quick(self, x, state, weights, thread_limit, bint is_step):
        """A layer's call or step on arrays that need no conversion. Returns None for anything else, valid or not."""
        cdef bint as_tensor = is_tensor(x), has_cell = len(self.state_widths) == 2
        if not (as_tensor or type(x) is cnp.ndarray and weights is None) or is_step and not self.can_step:
            return None
        cdef tuple shape = tuple(x.shape), lead = shape[:len(shape) - 1]
        cdef int part, batched = len(lead) - (not is_step)
        if not 0 <= batched <= 1 or needs_gradient(x):
            return None
        cdef RkCall call
        memset(&call, 0, sizeof(call))
        call.x = ready_address(x, self.type_number, lead + (self.input_width,))
        cdef bint time_major = batched and not (is_step or self.batch_first)
        sequences, steps = lead[time_major] if batched else 1, 1 if is_step else lead[batched - time_major]
        call.sequences, call.steps = sequences, steps
        call.rows = call.sequences * call.steps
        call.step_stride, call.sequence_stride = call.sequences if time_major else 1, 1 if time_major else call.steps
        state_lead = (self.passes, sequences) if batched else (self.passes,)
        if not call.x or state is not None and has_cell and (type(state) is not tuple or len(<tuple>state) != 2):
            return None
        for part in range(0 if state is None else 1 + has_cell):
            array = (<tuple>state)[part] if has_cell else state
            call.initial[part] = ready_address(array, self.type_number, state_lead + (self.state_widths[part],))
            if not call.initial[part] or type(array) is not type(x) or needs_gradient(array):
                return None
        cdef Bound bound = self.description.bind(weights, False) if self.own is None else self.own
        if bound is None:
            return None
        result = self.run(bound, &call, (sequences, steps, call.rows), thread_limit, lead, state_lead, as_tensor)
        return result if has_cell else (result[0], (<tuple>result[1])[0])


cdef class Tape:
    """What one `Kernel.forward` keeps for its gradients. Any number of threads may use it at once."""

    cdef RkTape* tape
    cdef Kernel kernel
    cdef double dropout
    cdef uint64_t seed
    cdef object weights  # the call's own, which may have moved when they are next read
    cdef list kept  # the arrays that the tape points to
    cdef tuple lead, state_lead
    cdef int64_t rows, real_rows
    cdef bint as_tensor

    def __init__(self, double dropout, uint64_t seed):
        self.dropout, self.seed = dropout, seed

    def __dealloc__(self):
        rk_tape_destroy(self.tape)

    cdef int start(self, Bound bound, RkCall* call) except -1:
        self.rows, call.interrupted = call.rows, interrupted
        call.tape = self.tape = rk_tape_create(bound.network, call, self.dropout, self.seed)
        if not self.tape:
            raise MemoryError("out of memory for what the gradients need of the call")
        return 0

    cdef object new_gradient(self, tuple shape, bint zeroed):
        array = new_array(shape, self.kernel.type_number)
        if zeroed:
            memset(address(array), 0, cnp.PyArray_NBYTES(array))
        return array

    def backward(self, dy, dstate, dcells, bint wants_x, bint wants_weights, division, int wanted, int thread_limit):
        """Takes a Recording's arguments, a Division and the threads wanted, and returns the fields of Derivatives."""
        cdef Kernel kernel = self.kernel
        cdef RkGradients gradients
        cdef int part, type_number = kernel.type_number
        memset(&gradients, 0, sizeof(gradients))
        kept, state, dx, weights = [], [], None, None
        if dy is not None:
            gradients.y = dense_address("dy", dy, type_number, self.lead + kernel.output_widths[:1], kept)
        if dcells is not None:
            gradients.cells = dense_address("dcells", dcells, type_number, self.lead + kernel.output_widths[1:], kept)
        for part in range(len(kernel.state_widths)):
            shape = self.state_lead + (kernel.state_widths[part],)
            array = self.new_gradient(shape, dstate[part] is None)
            if dstate[part] is not None:
                given = dense_address("dstate", dstate[part], type_number, shape, kept)
                memcpy(address(array), given, cnp.PyArray_NBYTES(array))
            gradients.state[part] = address(array)
            state.append(public(array if len(shape) == 3 else array[:, None], self.as_tensor))
        if wants_x:
            dx = self.new_gradient(self.lead + (kernel.input_width,), self.real_rows < self.rows)
            gradients.x = address(dx)
        if wants_weights:
            weights = [self.new_gradient(shape, not self.real_rows) for shape in kernel.description.shapes]
            pointers = np.array([<uintptr_t>address(array) for array in weights], np.uintp)
            gradients.parameters = <void**>address(pointers)
            weights = [public(array, self.as_tensor) for array in weights]
        cdef Bound bound = kernel.bound_to(self.weights)
        cdef RkDivision converted = division._asdict()
        cdef RkStatus status
        with nogil:
            status = rk_backward(bound.network, self.tape, &gradients, &converted, wanted, thread_limit)
        check(status)
        return public(dx, self.as_tensor), state, weights
