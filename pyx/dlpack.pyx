"""DLPack capsules of CUDA arrays: reading other libraries', and making rnnkit's own."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free

cdef extern from "Python.h":
    int Py_IsInitialized() nogil
    int capsule_is_named "PyCapsule_IsValid"(void* capsule, const char* name)
    void* capsule_pointer "PyCapsule_GetPointer"(void* capsule, const char* name)

cdef struct Tensor:
    void* data
    int32_t device_type, device_id, ndim
    uint8_t code, bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset

cdef struct Legacy:
    Tensor tensor
    void* context
    void (*deleter)(void*) noexcept nogil

cdef struct Versioned:
    uint32_t major, minor
    void* context
    void (*deleter)(void*) noexcept nogil
    uint64_t flags
    Tensor tensor

cdef enum:
    CUDA = 2


def describe(capsule):
    """(pointer, shape, strides or None, type code, bits). The memory stays valid while the unused capsule lives."""
    cdef Tensor* tensor
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        tensor = &(<Versioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")).tensor
    else:
        tensor = &(<Legacy*>PyCapsule_GetPointer(capsule, "dltensor")).tensor
    shape = tuple([tensor.shape[axis] for axis in range(tensor.ndim)])
    strides = tuple([tensor.strides[axis] for axis in range(tensor.ndim)]) if tensor.strides else None
    return <uintptr_t>tensor.data + tensor.byte_offset, shape, strides, tensor.code, tensor.bits * tensor.lanes


def export(owner, uintptr_t pointer, tuple shape, uint8_t code, uint8_t bits, int device, bint versioned):
    """A capsule of a dense array, which keeps `owner` alive until its consumer has done with it."""
    cdef int ndim = len(shape), axis
    cdef size_t header = sizeof(Versioned) if versioned else sizeof(Legacy)
    cdef char* block = <char*>calloc(1, header + 2 * ndim * sizeof(int64_t))
    if not block:
        raise MemoryError
    cdef int64_t* sizes = <int64_t*>(block + header)
    cdef int64_t stride = 1
    for axis in reversed(range(ndim)):
        sizes[axis], sizes[ndim + axis] = shape[axis], stride
        stride *= sizes[axis]
    cdef Tensor tensor = Tensor(<void*>pointer, CUDA, device, ndim, code, bits, 1, sizes, sizes + ndim, 0)
    Py_INCREF(owner)
    if versioned:
        (<Versioned*>block)[0] = Versioned(1, 0, <void*>owner, delete_versioned, 0, tensor)
        return PyCapsule_New(block, "dltensor_versioned", drop_unused)
    (<Legacy*>block)[0] = Legacy(tensor, <void*>owner, delete_legacy)
    return PyCapsule_New(block, "dltensor", drop_unused)


cdef void drop_unused(object capsule) noexcept:
    # A consumer renames the capsule, and calls the deleter itself.
    if capsule_is_named(<void*>capsule, "dltensor_versioned"):
        delete_versioned(capsule_pointer(<void*>capsule, "dltensor_versioned"))
    elif capsule_is_named(<void*>capsule, "dltensor"):
        delete_legacy(capsule_pointer(<void*>capsule, "dltensor"))


cdef void delete_versioned(void* block) noexcept nogil:
    delete(block, (<Versioned*>block).context)


cdef void delete_legacy(void* block) noexcept nogil:
    delete(block, (<Legacy*>block).context)


cdef void delete(void* block, void* owner) noexcept nogil:
    free(block)
    if Py_IsInitialized():  # consumers call this from any thread, and even after the interpreter has gone
        drop(owner)


cdef void drop(void* owner) noexcept with gil:
    Py_DECREF(<object>owner)
