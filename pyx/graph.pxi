# Launches whose pointers can be moved, and CUDA graphs of them (rnnkit/cuda/script.py).

ctypedef struct NodeParameters:  # CUDA_KERNEL_NODE_PARAMS
    uintptr_t function
    unsigned int grid[3]
    unsigned int block[3]
    unsigned int shared_bytes
    void** parameters
    void** extra
    uintptr_t kernel
    uintptr_t context

ctypedef int (*AddNode)(uintptr_t* node, uintptr_t graph, uintptr_t* before, size_t, NodeParameters*) noexcept nogil
ctypedef int (*SetAttribute)(uintptr_t node, int name, void* value) noexcept nogil
ctypedef int (*SetParameters)(uintptr_t executable, uintptr_t node, NodeParameters*) noexcept nogil
ctypedef int (*LaunchGraph)(uintptr_t executable, uintptr_t stream) noexcept nogil

GRAPH_FUNCTIONS = (
    "cuGraphAddKernelNode", "cuGraphKernelNodeSetAttribute", "cuGraphExecKernelNodeSetParams", "cuGraphLaunch"
)


@cython.final
cdef class Node:
    """A launch, some of whose `values` are stand-ins."""

    cdef Launch launch
    cdef Configuration configuration
    cdef uintptr_t handle
    cdef bytearray memory  # the fields, and then for each pointer its word among them and its stand-in
    cdef uint64_t* fields
    cdef uint64_t* pointers
    cdef Py_ssize_t pointer_count

    def __init__(self, Launch launch, grid, *values):
        self.launch, self.configuration = launch, launch.over(grid)
        cdef bytes padding = bytes(PADDING + -launch.size % 8)
        cdef bytes given = launch.pack(*values) + padding
        cdef bytes without = launch.pack(*[0 if is_stand_in(value) else value for value in values]) + padding
        cdef const uint64_t* words = <const uint64_t*><char*>given
        cdef const uint64_t* others = <const uint64_t*><char*>without
        cdef Py_ssize_t i, count = len(given) // 8
        for i in range(count):
            self.pointer_count += words[i] != others[i]
        self.memory = bytearray(without + bytes(16 * self.pointer_count))
        self.fields = <uint64_t*><char*>self.memory
        self.pointers = self.fields + count
        cdef uint64_t* pointer = self.pointers
        for i in range(count):
            if words[i] != others[i]:
                pointer[0], pointer[1] = i, words[i]
                pointer += 2

    cdef bint move(self, const uint64_t* addresses) noexcept:
        """Whether any pointer has changed."""
        cdef bint changed = False
        cdef uint64_t address
        cdef Py_ssize_t i
        for i in range(0, 2 * self.pointer_count, 2):
            address = resolved(self.pointers[i + 1], addresses)
            changed |= self.fields[self.pointers[i]] != address
            self.fields[self.pointers[i]] = address
        return changed

    cdef NodeParameters parameters(self) noexcept:
        cdef NodeParameters own
        memset(&own, 0, sizeof(own))
        own.function, own.shared_bytes = self.launch.function, self.configuration.shared_bytes
        own.grid, own.block = self.configuration.grid, self.configuration.block
        own.parameters = <void**>&self.fields
        return own


@cython.final
cdef class Graph:
    """Nodes that run one after another, in an `empty` CUgraph. `functions` are the addresses of GRAPH_FUNCTIONS."""

    cdef SetParameters set_parameters
    cdef LaunchGraph launch
    cdef list nodes
    cdef object failure, owners
    cdef uintptr_t executable

    def __init__(self, functions, failure, empty, instantiate, list nodes):
        cdef AddNode add = <AddNode><uintptr_t>functions[0]
        cdef SetAttribute set_attribute = <SetAttribute><uintptr_t>functions[1]
        self.set_parameters, self.launch = <SetParameters><uintptr_t>functions[2], <LaunchGraph><uintptr_t>functions[3]
        self.nodes, self.failure = nodes, failure
        cdef Node node
        cdef NodeParameters parameters
        cdef uintptr_t graph = empty.handle, before = 0
        for node in nodes:
            parameters = node.parameters()
            self.check(0, add(&node.handle, graph, &before if before else NULL, before != 0, &parameters))
            for i in range(node.configuration.attribute_count):
                attribute = &node.configuration.attributes[i]
                self.check(1, set_attribute(node.handle, attribute.name, attribute.value))
            before = node.handle
        self.owners = instantiate(empty)
        self.executable = self.owners.handle

    cdef move(self, const uint64_t* addresses):
        """Launches that are under way keep theirs."""
        cdef Node node
        cdef NodeParameters parameters
        for node in self.nodes:
            if node.move(addresses):
                parameters = node.parameters()
                self.check(2, self.set_parameters(self.executable, node.handle, &parameters))

    cdef run(self, uintptr_t stream):
        cdef int status
        with nogil:
            status = self.launch(self.executable, stream)
        self.check(3, status)

    cdef int check(self, int function, int status) except -1:
        if status:
            raise self.failure(GRAPH_FUNCTIONS[function], status)
        return 0
