"""The OpenBLAS inside the package. It is loaded at first use, privately, and never starts a thread."""

import ctypes
import functools
import os
import platform
import threading
from pathlib import Path

from rnnkit._native import cpu

_LIBRARY = Path(__file__).parents[1] / "_vendor" / "libscipy_openblas.so"
# OpenBLAS reads these as it loads. It would otherwise start workers and, on a processor with SME, pick kernels whose
# products are wrong in 0.3.34.
_SETTINGS = {"OPENBLAS_NUM_THREADS": "1"} | ({"OPENBLAS_CORETYPE": "ARMV8"} if platform.machine() == "aarch64" else {})
_environment = threading.Lock()


@functools.cache
def load() -> ctypes.CDLL:
    with _environment:
        for name, value in _SETTINGS.items():
            os.putenv(name, value)
        try:
            library = ctypes.CDLL(str(_LIBRARY), os.RTLD_LOCAL)
        finally:
            for name in _SETTINGS:
                os.putenv(name, os.environ[name]) if name in os.environ else os.unsetenv(name)
    functions = [getattr(library, f"scipy_cblas_{name}") for name in ("sgemm", "sgemv", "dgemm", "dgemv")]
    cpu.use_blas(*(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions))
    return library


def describe() -> str:
    configuration = load().scipy_openblas_get_config
    configuration.restype = ctypes.c_char_p
    return " ".join(configuration().decode().split())
