"""The part of cuDNN 9's C interface that rnnkit calls, with statuses raised."""

import ctypes
import functools
from ctypes import c_float, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from rnnkit.cuda import libraries
from rnnkit.cuda.driver import CudaError
from rnnkit.cuda.owner import Owner

MAX_STEPS = 65535
_OUT_OF_MEMORY = (4003, 4004)  # on the host, on the device

# What follows cudnnCreate and cudnnDestroy for each kind of object.
KINDS = {
    "cudnn_handle": "",
    "rnn_descriptor": "RNNDescriptor",
    "data_descriptor": "RNNDataDescriptor",
    "tensor_descriptor": "TensorDescriptor",
    "dropout_descriptor": "DropoutDescriptor",
}
_TYPES: dict[str, Any] = {"p": c_void_p, "i": c_int, "z": c_size_t, "f": c_float, "u": c_uint64}
_SIGNATURES = {
    **{verb + suffix: "p" for verb in ("Create", "Destroy") for suffix in KINDS.values()},
    "SetDropoutDescriptor": "ppfpzu",
    "SetRNNDescriptor_v8": "piiiiiiiiiiiipi",
    "SetRNNDataDescriptor": "piiiiipp",
    "SetTensorNdDescriptor": "piipp",
    "GetRNNWeightSpaceSize": "ppp",
    "GetRNNWeightParams": "ppizpipppp",
    "GetRNNTempSpaceSizes": "ppippp",
    "SetStream": "pp",
    "RNNForward": "ppipppppppppppzpzpzp",
    "RNNBackwardData_v8": "ppppppppppppppppzpzpzp",
    "RNNBackwardWeights_v8": "ppipppppppzpzpzp",
}


class NotSupportedError(CudaError):
    """cuDNN does not do this, at least not with this algorithm."""


@functools.cache
def functions() -> dict[str, Any]:
    """The C functions, by their names without "cudnn". Every call goes through this table."""
    library = libraries.load("cudnn")
    prototypes = {
        name: ctypes.CFUNCTYPE(c_int, *map(_TYPES.__getitem__, letters)) for name, letters in _SIGNATURES.items()
    }
    return {name: prototype(("cudnn" + name, library)) for name, prototype in prototypes.items()}


def address(name: str) -> int:
    return ctypes.cast(functions()[name], c_void_p).value or 0


def call(name: str, *arguments: Any) -> None:
    status = functions()[name](*arguments)
    if status:
        raise failure(name, status)


def failure(name: str, status: int) -> Exception:
    library, detail = libraries.load("cudnn"), ctypes.create_string_buffer(1024)
    library.cudnnGetErrorString.restype = ctypes.c_char_p
    library.cudnnGetLastErrorString(detail, c_size_t(len(detail)))
    message = f"cudnn{name} failed with {library.cudnnGetErrorString(status).decode()} {detail.value.decode()}".strip()
    if status in _OUT_OF_MEMORY:
        return MemoryError(message)
    return (NotSupportedError if status // 1000 == 3 else CudaError)(message, status)


def create_raw(kind: str) -> int:
    """A new object of one of the KINDS, which the caller must give an owner."""
    created = c_void_p()
    call("Create" + KINDS[kind], ctypes.byref(created))
    return created.value or 0


def create(kind: str, needs: object = None) -> Owner:
    return Owner(kind, create_raw(kind), functools.partial(call, "Destroy" + KINDS[kind]), needs=needs)


def version() -> str:
    library = libraries.load("cudnn")
    number, cuda = library.cudnnGetVersion(), library.cudnnGetCudartVersion()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100} for CUDA {cuda // 1000}"
