"""NumPy's arrays and PyTorch's CPU tensors as pointers, and new results."""

cimport numpy as cnp
from libc.stdint cimport uintptr_t

import sys

from rnnkit import arrays

cnp.import_array()

cdef enum:
    CACHE_LINE = 64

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


cdef void* ready_address(array, int type_number, tuple shape) except? NULL:
    """Of an array of that dtype and shape that can be read as it lies; otherwise NULL."""
    cdef int axis
    if type(array) is cnp.ndarray:
        if cnp.PyArray_TYPE(array) != type_number or not cnp.PyArray_ISCARRAY_RO(array):
            return NULL
        if cnp.PyArray_NDIM(array) != len(shape):
            return NULL
        for axis in range(len(shape)):
            if cnp.PyArray_DIM(array, axis) != <cnp.npy_intp>shape[axis]:
                return NULL
        return address(array)
    if not is_tensor(array) or array.dtype is not tensor_dtypes[type_number] or array.shape != shape:
        return NULL
    if not array.is_cpu or not array.is_contiguous() or array.is_neg():
        return NULL
    return <void*><uintptr_t>array.data_ptr()


cdef void* dense_address(name, array, int type_number, tuple shape, list kept) except? NULL:
    """Of `array`, or of a copy if need be; `kept` keeps it alive. Another thread may have changed a checked shape."""
    cdef void* data = ready_address(array, type_number, shape)
    if not data:
        if tuple(array.shape) != shape:
            raise ValueError(f"{name}: expected shape {shape}, got {tuple(array.shape)}")
        if arrays.on_gpu(array):
            raise ValueError(f"{name}: expected a host array, as the layer is on the CPU, got one on the GPU")
        if is_tensor(array) and array.numel() and not array.untyped_storage().nbytes():
            raise ValueError(f"{name}: expected a tensor that holds its values, got one without memory")
        flags = cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST
        array = cnp.PyArray_FROM_OTF(arrays.to_numpy(array), type_number, flags).reshape(shape)
        data = address(array)
    kept.append(array)
    return data


cdef object new_array(tuple shape, int type_number):
    """Aligned to a cache line, so that no store is split and no line shared."""
    cdef cnp.npy_intp sizes[3]
    cdef int axis, rank = len(shape)
    for axis in range(rank):
        sizes[axis] = shape[axis]
    cdef cnp.npy_intp size = cnp.PyArray_MultiplyList(sizes, rank) + CACHE_LINE // 4
    if size < 4096:  # too little to matter
        return cnp.PyArray_EMPTY(rank, sizes, type_number, 0)
    block = cnp.PyArray_EMPTY(1, &size, type_number, 0)
    cdef uintptr_t start = (<uintptr_t>address(block) + CACHE_LINE - 1) & ~(<uintptr_t>CACHE_LINE - 1)
    array = cnp.PyArray_SimpleNewFromData(rank, sizes, type_number, <void*>start)
    cnp.set_array_base(array, block)
    return array


cdef object public(array, bint as_tensor):
    return from_numpy(array) if as_tensor and array is not None else array
