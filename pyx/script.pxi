# Notes what a function queues, and replays it at other addresses (rnnkit/cuda/script.py).

cdef enum:
    DIRECT_CALLS = 3  # noting and building take about as long as these
    MOST_NOTES = 50000  # each holds a few kilobytes of the driver's
    MOST_GRAPHS = 64
    OFFSET_BITS = 44

# A stand-in for the pointer of index i is this bit, i above the OFFSET_BITS, and whatever has been added since.
cdef uint64_t STAND_IN = <uint64_t>1 << 63
cdef object LEAST_STAND_IN = STAND_IN


cdef inline bint is_stand_in(value) except -1:
    return type(value) is int and value >= LEAST_STAND_IN


cdef inline uint64_t resolved(uint64_t stand_in, const uint64_t* addresses) noexcept:
    return addresses[(stand_in ^ STAND_IN) >> OFFSET_BITS] + (stand_in & ((<uint64_t>1 << OFFSET_BITS) - 1))


class _TooLong(Exception):
    pass


@cython.final
cdef class Notes:
    """Takes the place of a stream, and keeps what would have been queued."""

    cdef list steps

    def __init__(self):
        self.steps = []

    def add(self, function, *arguments):
        """In place of function(stream, *arguments)."""
        if len(self.steps) == MOST_NOTES:
            raise _TooLong
        self.steps.append(Node(function, *arguments) if type(function) is Launch else Other(function, arguments))


@cython.final
cdef class Other:
    """A copy, or a library's call: what a graph would take only by capturing a stream, which disturbs other threads."""

    cdef object function
    cdef tuple noted, arguments

    def __init__(self, function, tuple noted):
        self.function, self.noted = function, noted

    cdef move(self, const uint64_t* addresses):
        self.arguments = tuple([resolved(each, addresses) if is_stand_in(each) else each for each in self.noted])


@cython.final
cdef class Script:
    """`script(queue, stream, *arguments)` does what `queue(stream, *arguments)` does.

    The arguments are addresses, or sequences of them. Their form is the stream, the sequences' lengths, and which
    addresses are 0. Given that, `queue` must always queue the same, and only add to the addresses.
    """

    cdef object graph_of, is_capturing
    cdef list form, candidate  # of the steps, and of the latest calls that they did not serve
    cdef list steps, addresses  # None where the form takes too many notes; and those to which the steps were moved
    cdef int candidate_calls
    cdef bint busy

    def __init__(self, graph_of, is_capturing):
        self.graph_of, self.is_capturing = graph_of, is_capturing

    def __call__(self, queue, stream, *arguments):
        cdef list addresses = [], form = [stream]
        for argument in arguments:
            if type(argument) is int:
                addresses.append(argument)
            else:
                addresses.extend(argument)
                form.append(len(argument))
        for address in addresses:
            form.append(not address)
        if form != self.form:
            self.candidate_calls = self.candidate_calls + 1 if form == self.candidate else 1
            self.candidate = form
            if self.candidate_calls <= DIRECT_CALLS:
                return queue(stream, *arguments)
        # Another thread may have come in since; from here on, `busy` keeps them out.
        if (stream and self.is_capturing(stream)) or self.busy:
            return queue(stream, *arguments)
        self.busy, self.candidate = True, None
        try:
            if form != self.form:
                self.steps, self.addresses, self.form = self.noted(queue, arguments), None, form
            if self.steps is None:
                return queue(stream, *arguments)
            self.replay(stream, addresses)
        except BaseException:
            self.steps = self.form = None  # they may have been moved halfway
            raise
        finally:
            self.busy = False

    cdef list noted(self, queue, tuple arguments):
        cdef Notes notes = Notes()
        cdef list steps = [], stand_ins = []
        cdef int graphs = 0
        numbers = itertools.count(LEAST_STAND_IN, 1 << <object>OFFSET_BITS)
        for argument in arguments:
            each = [argument] if type(argument) is int else argument
            each = [address and number for address, number in zip(each, numbers)]
            stand_ins.append(each[0] if type(argument) is int else each)
        try:
            queue(notes, *stand_ins)
        except _TooLong:
            return None
        for kind, alike in itertools.groupby(notes.steps, type):
            alike = list(alike)
            if kind is Node and len(alike) > 1 and graphs < MOST_GRAPHS:
                alike, graphs = [self.graph_of(alike)], graphs + 1
            steps += alike
        return steps

    cdef replay(self, stream, list addresses):
        cdef array.array numbers
        cdef const uint64_t* moved = NULL
        if addresses != self.addresses:
            self.addresses, numbers = addresses, array.array("Q", addresses)
            moved = <const uint64_t*>numbers.data.as_voidptr
        for step in self.steps:
            if type(step) is Graph:
                if moved:
                    (<Graph>step).move(moved)
                (<Graph>step).run(stream)
            elif type(step) is Node:
                if moved:
                    (<Node>step).move(moved)
                (<Node>step).launch.run((<Node>step).configuration, stream, (<Node>step).fields)
            else:
                if moved:
                    (<Other>step).move(moved)
                (<Other>step).function(stream, *(<Other>step).arguments)
