"""Matrix products through cuBLAS. The device's context must be current."""

import ctypes
import math
import threading
import weakref

from rnnkit._native.cublas import Multiply
from rnnkit.cuda import libraries
from rnnkit.cuda.device import Device
from rnnkit.cuda.driver import CudaError
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.memory import aligned
from rnnkit.cuda.owner import Owner

# Each call brings its own, so that calls on several streams, and captured ones, share nothing.
WORKSPACE_BYTES = 4 << 20

ALIGNMENT = 8  # elements: rows that are multiples of this get the quickest kernels

_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}  # cudaDataType
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_ALLOC_FAILED = 3
_PER_PRODUCT = ("cublasSetStream_v2", "cublasSetWorkspace_v2", "cublasGemmStridedBatchedEx")

# As measured on Hopper.
BYTES_IN_MICROSECOND = 3e6
_MULTIPLICATIONS = {"float32": 23e6, "float64": 27e6, "tf32": 150e6, "float16": 330e6, "bfloat16": 330e6}  # likewise
_MISALIGNED = 5.5  # how much slower tensor cores are fed from rows that are no multiple of 16 bytes
_START, _ON_HOST = 5, 14  # microseconds


class Handle:
    """The layers on one GPU share one, which goes with the last of their products. Get it from `handle`."""

    def __init__(self, device: Device) -> None:
        created = ctypes.c_void_p()
        _call("cublasCreate_v2", ctypes.byref(created))
        self.owner = Owner("cublas_handle", created.value or 0, _destroy, device)
        self._lock = threading.Lock()
        _call("cublasSetMathMode", created, _DISALLOW_REDUCED_PRECISION_REDUCTION)

    def multiply(
        self, operands: str, results: str, tf32: bool = False, transposed: tuple[bool, bool] = (False, True)
    ) -> Multiply:
        """The product for these dtypes, which sums in float32 or float64. `transposed` is of x, and of the weights."""
        library = libraries.load("cublas")
        functions = [ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in _PER_PRODUCT]
        compute = {"float64": _COMPUTE_64F, "float32": _COMPUTE_TF32 if tf32 else _COMPUTE_32F}.get(operands)
        types = (_TYPES[operands], _TYPES[results], compute or _COMPUTE_32F)
        return Multiply(functions, _failure, self._lock, self, WORKSPACE_BYTES, types, transposed)


_handles = weakref.WeakValueDictionary[Device, Handle]()


def handle(device: Device) -> Handle:
    return _handles.get(device) or _handles.setdefault(device, Handle(device))


def padded(dtype: str, width: int) -> int:
    """The pitch of rnnkit's own rows of operands, as in cuda_src/layer.cuh."""
    return aligned(width, ALIGNMENT) if DTYPES[dtype].size == 2 else width


def is_misaligned(dtype: str, tf32: bool, pitch: int) -> bool:
    """Whether rows of this pitch keep it from its quick kernels."""
    size = DTYPES[dtype].size
    return (size == 2 or (size == 4 and tf32)) and pitch * size % 16 > 0


def microseconds(dtype: str, tf32: bool, rows: int, width: int, depth: int, pitch: int) -> float:
    """An estimate for a product, of which one operand has this `pitch`, or for its call if that takes longer."""
    kind, size = "tf32" if tf32 and dtype == "float32" else dtype, DTYPES[dtype].size
    slowness = _MISALIGNED if is_misaligned(dtype, tf32, pitch) else 1
    moved = size * (rows * width + (rows + width) * depth)
    padded_rows = max(rows, 64) if rows > 1 else 1  # a single row has kernels of its own
    work = slowness * padded_rows * max(width, 64) * depth / _MULTIPLICATIONS[kind]
    return max(_ON_HOST, _START + math.hypot(work, moved / BYTES_IN_MICROSECOND))


def version() -> str:
    parts = [ctypes.c_int() for _ in range(3)]  # major, minor and patch
    for index, part in enumerate(parts):
        _call("cublasGetProperty", index, ctypes.byref(part))
    return ".".join(str(part.value) for part in parts)


def _call(function: str, *arguments: object) -> None:
    if status := libraries.load("cublas")[function](*arguments):
        raise _failure(function, status)


def _destroy(handle: int) -> None:
    _call("cublasDestroy_v2", ctypes.c_void_p(handle))


def _failure(function: str, status: int) -> Exception:
    if status == _ALLOC_FAILED:
        return MemoryError(f"{function}: the GPU is out of memory")
    name_of = libraries.load("cublas")["cublasGetStatusName"]
    name_of.restype = ctypes.c_char_p
    return CudaError(f"{function} failed with {name_of(status).decode()}", status)
