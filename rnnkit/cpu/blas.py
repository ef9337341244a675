"""The OpenBLAS inside the package. It is loaded at first use, privately, and never starts a thread."""

import ctypes
import functools
import os
import threading
from pathlib import Path

from rnnkit._native import cpu

_LIBRARY = Path(__file__).parents[1] / "_vendor" / "libscipy_openblas.so"
_THREADS = "OPENBLAS_NUM_THREADS"
_environment = threading.Lock()


@functools.cache
def load() -> ctypes.CDLL:
    # OpenBLAS starts its workers as it loads, unless this variable tells it not to.
    with _environment:
        before = os.environ.get(_THREADS)
        os.putenv(_THREADS, "1")
        try:
            library = ctypes.CDLL(str(_LIBRARY), os.RTLD_LOCAL)
        finally:
            os.unsetenv(_THREADS) if before is None else os.putenv(_THREADS, before)
    functions = [getattr(library, f"scipy_cblas_{name}") for name in ("sgemm", "sgemv", "dgemm", "dgemv")]
    cpu.use_blas(*(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions))
    return library


def describe() -> str:
    configuration = load().scipy_openblas_get_config
    configuration.restype = ctypes.c_char_p
    return " ".join(configuration().decode().split())
