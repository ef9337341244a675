"""NVIDIA's libraries, each loaded at first use. A copy that is already in the process is reused."""

import ctypes
import functools
import importlib
import threading
from typing import Any

INSTALL = "install rnnkit[cu12] or rnnkit[cu13], whichever matches your driver and your PyTorch"

_loading = threading.Lock()  # a second thread would find NVRTC 13.0 in the process before its builtins are


class UnavailableError(RuntimeError):
    """A driver, a GPU or a library that the call needs is missing."""


def python_module(name: str) -> Any:
    """A module of cuda-python, such as "bindings.driver"."""
    try:
        return importlib.import_module(f"cuda.{name}")
    except ImportError as error:
        raise UnavailableError(f"the GPU needs cuda-python ({error}); {INSTALL}") from None


@functools.cache
def load(name: str) -> ctypes.CDLL:
    """The shared library "cudnn", "cublas" or "nvrtc"."""
    pathfinder = python_module("pathfinder")
    try:
        with _loading:
            return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except (RuntimeError, OSError) as error:
        raise UnavailableError(f"the {name} library could not be loaded; {INSTALL}") from error
