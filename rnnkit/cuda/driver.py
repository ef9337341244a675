"""The CUDA driver through cuda-python, with statuses raised and results returned."""

import functools
from collections.abc import Callable
from typing import Any

from rnnkit.cuda import libraries

_OUT_OF_MEMORY, _NOT_INITIALIZED = 2, 3


class CudaError(RuntimeError):
    """A call into one of NVIDIA's libraries failed with `status`."""

    def __init__(self, message: str, status: int = -1) -> None:
        super().__init__(message)
        self.status = status


def failure(function: str, status: int) -> Exception:
    if status == _OUT_OF_MEMORY:
        return MemoryError(f"{function}: the GPU is out of memory")
    hint = "; CUDA does not survive fork, so start processes with 'spawn'" if status == _NOT_INITIALIZED else ""
    return CudaError(f"{function} failed with {cu.CUresult(status).name}{hint}", int(status))


def _checked(name: str, function: Callable[..., tuple[Any, ...]]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        result = function(*arguments)
        if result[0]:
            raise failure(name, result[0])
        return result[1] if len(result) == 2 else result[1:]

    return call


class _Driver:
    """cuda.bindings.driver, imported when the first name is looked up."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(libraries.python_module("bindings.driver"), name)
        if name.startswith("cu") and not isinstance(value, type):
            value = _checked(name, value)
        setattr(self, name, value)
        return value


cu = _Driver()


@functools.cache
def address(name: str) -> int:
    """A driver function, for compiled code to call."""
    return int(cu.cuGetProcAddress(name.encode(), 12000, 0)[0])
