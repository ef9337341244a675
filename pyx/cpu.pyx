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
    rk_equation_traits,
    rk_forward,
    rk_isa_supported,
    rk_network_prepare,
    rk_tape_create,
    rk_tape_destroy,
    rk_use_blas,
)
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memset

from rnnkit.cpu import threads

include "host_arrays.pxi"
include "cpu_network.pxi"

cdef extern from "Python.h":
    int check_signals "PyErr_CheckSignals" () noexcept

cdef enum:
    KEPT_DIVISIONS = 1024

cdef struct Request:  # the arguments of `choose`
    int64_t sequences, longest, rows, threads


def isa_supported(int isa):
    return rk_isa_supported(isa)


def equation_traits(str name):
    traits = rk_equation_traits(name.encode())
    return traits.gates, traits.uses_carry, traits.reads_apart


def use_blas(uintptr_t sgemm, uintptr_t sgemv, uintptr_t dgemm, uintptr_t dgemv):
    rk_use_blas(<void*>sgemm, <void*>sgemv, <void*>dgemm, <void*>dgemv)


cdef int interrupted() noexcept with gil:
    """Runs Python's signal handlers. What one raises stays pending on this thread until `run` returns."""
    return check_signals()


cdef int check(RkStatus status) except -1:
    if status == RK_OUT_OF_MEMORY:
        raise MemoryError("out of memory for the call's scratch")
    return -1 if PyErr_Occurred() else 0


cdef int thread_count(limit) except -1:
    return limit or threads.limit or threads.get_num_threads()


cdef class Kernel:
    """Calls on a network: with its own weights, packed once, or with those that each call brings.

    `choose(sequences, longest, rows, threads)` returns the Division for a call.
    """

    cdef Description description
    cdef Bound own  # None if the network has no weights
    cdef object choose
    cdef cnp.npy_intp input_width, passes, directions
    cdef cnp.npy_intp widths[2]  # of h and c
    cdef int type_number, parts
    cdef bint can_step, batch_first
    cdef dict divisions  # as bytes, by the arguments of `choose`; the network's own weights are packed for them
    cdef Request last_request
    cdef RkDivision last_division

    def __init__(self, network, int isa, choose):
        config = network.config
        self.description, self.divisions, self.choose = Description(network, isa), {}, choose
        self.type_number, self.batch_first = self.description.type_number, config.batch_first
        self.input_width, self.passes = config.input_size, config.num_layers * config.directions
        self.directions, self.parts = config.directions, len(config.state_widths)
        self.widths[0], self.widths[1] = config.state_widths[0], config.hidden_size
        self.can_step = config.directions == 1 and not config.reverse
        self.own = None if network.weights is None else self.description.bind(list(network.weights.values()), True)

    cdef Bound bound_to(self, weights):
        return self.description.bind(weights, True) if self.own is None else self.own

    cdef Shape per_step(self, Shape lead, int part) noexcept:
        """Of y, or of the cells."""
        return with_axis(lead, self.directions * self.widths[part])

    cdef RkDivision division(self, Request request) except *:
        """Packing holds the GIL, which keeps two threads from doing it at once."""
        if not memcmp(&request, &self.last_request, sizeof(Request)):
            return self.last_division
        cdef RkDivision division
        key = (request.sequences, request.longest, request.rows, request.threads)
        cdef bytes known = self.divisions.get(key)
        if known is not None:
            memcpy(&division, <char*>known, sizeof(RkDivision))
        else:
            division = self.choose(*key)._asdict()
            if self.own is not None and rk_network_prepare(self.own.network, &division) != RK_OK:
                raise MemoryError("out of memory for the layer's packed weights")
            if len(self.divisions) >= KEPT_DIVISIONS:
                self.divisions.clear()
            self.divisions[key] = (<char*>&division)[:sizeof(RkDivision)]
        self.last_request, self.last_division = request, division
        return division

    cdef tuple run(self, Bound bound, RkCall* call, Request request, Shape lead, Shape state_lead, bint as_tensor):
        """Runs the call, and returns a new y, h and c, which may be None."""
        y = new_array(self.per_step(lead, 0), self.type_number)
        h = new_array(with_axis(state_lead, self.widths[0]), self.type_number)
        c = new_array(with_axis(state_lead, self.widths[1]), self.type_number) if self.parts == 2 else None
        call.y, call.final[0], call.final[1], call.interrupted = address(y), address(h), address(c), interrupted
        cdef RkDivision division = self.division(request)
        cdef RkStatus status
        with nogil:
            status = rk_forward(bound.network, call, &division, request.threads)
        check(status)
        return public(y, as_tensor), public(h, as_tensor), public(c, as_tensor)

    def forward(self, given, tuple extent, Tape tape):
        """Takes a Call, and returns the fields of its Result."""
        x, batch, state, state_sizes, resets, return_cells, weights, thread_limit = given
        cdef RkCall call
        cdef int part
        memset(&call, 0, sizeof(call))
        call.sequences, call.rows, call.steps = batch.size, batch.rows, batch.steps
        call.lengths, call.offsets = <const int64_t*>address(batch.lengths), <const int64_t*>address(batch.offsets)
        call.step_offsets = <const int64_t*>address(batch.step_offsets)
        call.step_stride, call.sequence_stride = batch.step_stride, call.steps if batch.layout == "batch_major" else 1
        cdef Shape lead = shape_of(x), state_lead = as_shape(state_sizes)
        lead.rank -= 1
        if lead.rank < 0 or cnp.PyArray_MultiplyList(lead.sizes, lead.rank) != call.rows:
            raise ValueError(f"x: expected {call.rows} rows, got shape {tuple(x.shape)}")
        kept, recorded = [], [batch]
        call.x = dense_address("x", x, self.type_number, with_axis(lead, self.input_width), kept)
        if resets is not None:
            resets = resets if tape is None else np.array(arrays.to_numpy(resets))
            call.resets = <const uint8_t*>dense_address("resets", resets, cnp.NPY_BOOL, lead, recorded)
        for part in range(0 if state is None else self.parts):
            shape = with_axis(state_lead, self.widths[part])
            call.initial[part] = dense_address("state", state[part], self.type_number, shape, kept)
        cells = new_array(self.per_step(lead, 1), self.type_number) if return_cells else None
        call.cells = address(cells)
        cdef Bound bound = self.bound_to(weights)
        cdef bint as_tensor = is_tensor(x) or arrays.is_torch(x)
        if tape is not None:
            tape.kernel, tape.weights, tape.kept, tape.as_tensor = self, weights, recorded, as_tensor
            tape.lead, tape.state_lead, tape.real_rows = lead, state_lead, extent[2]
            tape.start(bound, &call)
        cdef Request request = Request(extent[0], extent[1], extent[2], thread_count(thread_limit))
        y, h, c = self.run(bound, &call, request, lead, state_lead, as_tensor)
        return y, (h,) if c is None else (h, c), public(cells, as_tensor)

    def quick(self, x, state, weights, thread_limit, bint is_step):
        """A layer's call or step on arrays that need no conversion. Returns None for anything else, valid or not."""
        cdef bint as_tensor = is_tensor(x), has_cell = self.parts == 2
        if not (as_tensor or type(x) is cnp.ndarray and weights is None) or is_step and not self.can_step:
            return None
        cdef Shape lead = shape_of(x), state_lead
        lead.rank -= 1
        cdef int part, batched = lead.rank - (not is_step)
        if not 0 <= batched <= 1 or needs_gradient(x):
            return None
        cdef RkCall call
        memset(&call, 0, sizeof(call))
        call.x = ready_address(x, self.type_number, with_axis(lead, self.input_width))
        cdef bint time_major = batched and not (is_step or self.batch_first)
        call.sequences = lead.sizes[time_major] if batched else 1
        call.steps = 1 if is_step else lead.sizes[batched - time_major]
        call.rows = call.sequences * call.steps
        call.step_stride, call.sequence_stride = call.sequences if time_major else 1, 1 if time_major else call.steps
        state_lead.rank, state_lead.sizes[0], state_lead.sizes[1] = 1 + batched, self.passes, call.sequences
        if not call.x or state is not None and has_cell and (type(state) is not tuple or len(<tuple>state) != 2):
            return None
        for part in range(0 if state is None else self.parts):
            array = (<tuple>state)[part] if has_cell else state
            call.initial[part] = ready_address(array, self.type_number, with_axis(state_lead, self.widths[part]))
            if not call.initial[part] or type(array) is not type(x) or needs_gradient(array):
                return None
        cdef Bound bound = self.description.bind(weights, False) if self.own is None else self.own
        if bound is None:
            return None
        cdef Request request = Request(call.sequences, call.steps, call.rows, thread_count(thread_limit))
        y, h, c = self.run(bound, &call, request, lead, state_lead, as_tensor)
        return y, (h, c) if has_cell else h


cdef class Tape:
    """What one `Kernel.forward` keeps for its gradients. Any number of threads may use it at once."""

    cdef RkTape* tape
    cdef Kernel kernel
    cdef double dropout
    cdef uint64_t seed
    cdef object weights  # the call's own, which may have moved when they are next read
    cdef list kept  # the arrays that the tape points to
    cdef Shape lead, state_lead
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

    cdef object new_gradient(self, Shape shape, bint zeroed):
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
            gradients.y = dense_address("dy", dy, type_number, kernel.per_step(self.lead, 0), kept)
        if dcells is not None:
            gradients.cells = dense_address("dcells", dcells, type_number, kernel.per_step(self.lead, 1), kept)
        for part in range(kernel.parts):
            shape = with_axis(self.state_lead, kernel.widths[part])
            array = self.new_gradient(shape, dstate[part] is None)
            if dstate[part] is not None:
                given = dense_address("dstate", dstate[part], type_number, shape, kept)
                memcpy(address(array), given, cnp.PyArray_NBYTES(array))
            gradients.state[part] = address(array)
            state.append(public(array if shape.rank == 3 else array[:, None], self.as_tensor))
        if wants_x:
            dx = self.new_gradient(with_axis(self.lead, kernel.input_width), self.real_rows < self.rows)
            gradients.x = address(dx)
        if wants_weights:
            weights = [self.new_gradient(as_shape(each), not self.real_rows) for each in kernel.description.shapes]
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
