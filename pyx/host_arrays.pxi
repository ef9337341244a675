"""NumPy's arrays and PyTorch's CPU tensors as pointers, and new results."""

cimport numpy as cnp
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

import sys

from rnnkit import arrays

cnp.import_array()

cdef enum:
    CACHE_LINE = 64

cdef struct Shape:  # a tuple would cost a tenth of a small step
    int rank
    cnp.npy_intp sizes[3]

cdef object Tensor = None, Parameter = None, from_numpy = None, is_grad_enabled = None
cdef dict tensor_dtypes = {}  # by NumPy's type number


cdef bint is_tensor(array) except -1:
    """Whether it is a plain one. PyTorch is never imported: it is loaded already if one of its tensors comes."""
    global Tensor, Parameter, from_numpy, is_grad_enabled
    if Tensor is None and type(array) is not cnp.ndarray and arrays.is_torch(array):
        torch = sys.modules["torch"]
        tensor_dtypes.update({cnp.NPY_FLOAT32: torch.float32, cnp.NPY_FLOAT64: torch.float64, cnp.NPY_BOOL: torch.bool})
        from_numpy, is_grad_enabled = torch.from_numpy, torch.is_grad_enabled
        Parameter, Tensor = torch.nn.Parameter, torch.Tensor
    return type(array) is Tensor or type(array) is Parameter


cdef bint needs_gradient(array) except -1:
    return type(array) is not cnp.ndarray and is_grad_enabled() and array.requires_grad


cdef void* address(array) noexcept:
    return NULL if array is None else cnp.PyArray_DATA(<cnp.ndarray>array)


cdef Shape as_shape(sizes) except *:
    """Any rank above 3 comes out as -1."""
    cdef Shape shape
    cdef int axis
    shape.rank = len(sizes) if len(sizes) <= 3 else -1
    for axis in range(shape.rank):
        shape.sizes[axis] = sizes[axis]
    return shape


cdef Shape shape_of(array) except *:
    cdef Shape shape
    if type(array) is not cnp.ndarray or cnp.PyArray_NDIM(array) > 3:
        return as_shape(array.shape)
    shape.rank = cnp.PyArray_NDIM(array)
    memcpy(shape.sizes, cnp.PyArray_DIMS(array), shape.rank * sizeof(cnp.npy_intp))
    return shape


cdef inline Shape with_axis(Shape lead, cnp.npy_intp size) noexcept:
    lead.sizes[lead.rank] = size
    lead.rank += 1
    return lead


cdef bint has_shape(array, Shape shape) except -1:
    cdef Shape own = shape_of(array)
    return own.rank == shape.rank and cnp.PyArray_CompareLists(own.sizes, shape.sizes, own.rank)


cdef void* ready_address(array, int type_number, Shape shape) except? NULL:
    """Of an array of that dtype and shape that can be read as it lies; otherwise NULL."""
    if type(array) is cnp.ndarray:
        if cnp.PyArray_TYPE(array) != type_number or not cnp.PyArray_ISCARRAY_RO(array):
            return NULL
        return address(array) if has_shape(array, shape) else NULL
    if not is_tensor(array) or array.dtype is not tensor_dtypes[type_number] or not has_shape(array, shape):
        return NULL
    if not array.is_cpu or not array.is_contiguous() or array.is_neg():
        return NULL
    return <void*><uintptr_t>array.data_ptr()


cdef void* dense_address(name, array, int type_number, Shape shape, list kept) except? NULL:
    """Of `array`, or of a copy if need be; `kept` keeps it alive. Another thread may have changed a checked shape."""
    cdef void* data = ready_address(array, type_number, shape)
    if not data:
        sizes = tuple([shape.sizes[axis] for axis in range(shape.rank)])
        if tuple(array.shape) != sizes:
            raise ValueError(f"{name}: expected shape {sizes}, got {tuple(array.shape)}")
        if arrays.on_gpu(array):
            raise ValueError(f"{name}: expected a host array, as the layer is on the CPU, got one on the GPU")
        if is_tensor(array) and array.numel() and not array.untyped_storage().nbytes():
            raise ValueError(f"{name}: expected a tensor that holds its values, got one without memory")
        flags = cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST
        array = cnp.PyArray_FROM_OTF(arrays.to_numpy(array), type_number, flags).reshape(sizes)
        data = address(array)
    kept.append(array)
    return data


cdef object new_array(Shape shape, int type_number):
    """Aligned to a cache line, so that no store is split and no line shared."""
    cdef cnp.npy_intp size = cnp.PyArray_MultiplyList(shape.sizes, shape.rank) + CACHE_LINE // 4
    if size < 4096:  # too little to matter
        return cnp.PyArray_EMPTY(shape.rank, shape.sizes, type_number, 0)
    block = cnp.PyArray_EMPTY(1, &size, type_number, 0)
    cdef uintptr_t start = (<uintptr_t>address(block) + CACHE_LINE - 1) & ~(<uintptr_t>CACHE_LINE - 1)
    array = cnp.PyArray_SimpleNewFromData(shape.rank, shape.sizes, type_number, <void*>start)
    cnp.set_array_base(array, block)
    return array


cdef object public(array, bint as_tensor):
    return from_numpy(array) if as_tensor and array is not None else array
