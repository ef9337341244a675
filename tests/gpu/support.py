"""What the GPU tests share: the backends and array libraries to try, and the reasons to skip."""

import numpy as np
import pytest

import rnnkit as rk
from rnnkit.cuda import libraries
from rnnkit.cuda.macros import layer_macros
from tests import variants

# The variants that each backend serves. Every test of a layer runs on every backend named here.
SERVED = {
    "fused": tuple(variants.VARIANTS),
    "blas": tuple(variants.VARIANTS),
    "cudnn": (*variants.STANDARD_VARIANTS, "lstm-coupled", "gru-update-flipped"),
}
BACKENDS = tuple(SERVED)
DTYPES = ("float32", "float64", "float16", "bfloat16")
DEVICE_LIBRARIES = ("rnnkit", "torch", "cupy")
LIBRARIES = ("numpy", "torch-cpu", *DEVICE_LIBRARIES)

needs_gpu = pytest.mark.skipif(not rk.cuda.is_available(), reason="needs an NVIDIA GPU")


def needs_library(name):
    try:
        libraries.load(name)
    except rk.cuda.UnavailableError as error:
        return pytest.mark.skip(reason=str(error))
    return pytest.mark.skipif(False, reason="")


def cuda_torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a PyTorch built for CUDA")
    return torch


def served_dtypes(backend):
    return [dtype for dtype in DTYPES if (backend, dtype) != ("fused", "float64")]


def make(variant, backend, *sizes, **options):
    return variants.make(variant, *sizes, device="cuda", backend=backend, **options)


def macros_of(net):
    return layer_macros(net._network)


def moved(value, library):
    """A NumPy array, a Ragged or a tuple of arrays, in one of the LIBRARIES."""
    if isinstance(value, tuple):
        return tuple(moved(part, library) for part in value)
    if isinstance(value, rk.Ragged):
        return value.with_data(moved(value.data, library))
    if value is None or library == "numpy":
        return value
    if library == "rnnkit":
        return rk.cuda.asarray(value)
    if library == "cupy":
        return pytest.importorskip("cupy").asarray(value)
    if library == "torch":
        return cuda_torch().from_numpy(np.array(value)).cuda()
    return pytest.importorskip("torch").from_numpy(np.array(value))
