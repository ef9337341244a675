"""What the GPU tests share: the backends and array libraries to try, and the reasons to skip."""

import numpy as np
import pytest

import rnnkit as rk
from rnnkit.cuda import libraries
from rnnkit.cuda.macros import layer_macros
from tests import variants
from tests.agreement import FLOORS, assert_close, errors, host, named
from tests.derivatives import cotangents, flat, pull
from tests.reference import rounded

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


def make(variant, backend, *sizes, **options):
    return variants.make(variant, *sizes, device="cuda", backend=backend, **options)


def stacked(variant, backend, **options):
    return make(variant, backend, **{"num_layers": 2, "bidirectional": True} | options)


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


def assert_gradients_match(net, x, state=None, lengths=None, resets=None, return_cells=False, scale=1, **options):
    """Every result and gradient of `vjp` against the CPU's in float64, and a second `backward` against the first.

    An error may reach the dtype's floor, or three times that of the CPU in float32. In 16 bits, the tape and the
    deltas are rounded beside the results, so the floor is doubled.
    """
    dtype = net.options["dtype"]
    floor = 2 * FLOORS["float16"] if net.options["tf32"] else FLOORS[dtype] * (2 if "16" in dtype else 1)

    def on_host(value):
        if isinstance(value, tuple):
            return tuple(map(on_host, value))
        array = None if value is None else rounded(host(value), dtype)
        return value.with_data(array) if isinstance(value, rk.Ragged) else array

    result, backward = net.vjp(x, state, lengths, resets, return_cells, **options)
    given = {name: on_host(array * scale) for name, array in cotangents(result).items()}

    def outcome(result, backward):
        return {f"result {name}": array for name, array in named(result).items()} | flat(pull(backward, given))

    def on_cpu(dtype):
        flags = [None if each is None else host(each) for each in (lengths, resets)]
        twin = net.to("cpu", dtype=dtype, backend="auto", tf32=False)
        return outcome(*twin.vjp(on_host(x), on_host(state), *flags, return_cells, **options))

    got, again, want, plain = outcome(result, backward), outcome(result, backward), on_cpu("float64"), on_cpu("float32")
    assert got.keys() == want.keys()
    for name, array in got.items():
        assert array.dtype == got["result y"].dtype
        plain_error = 0 if dtype == "float64" else errors(plain[name], want[name]).max(initial=0)
        assert_close(array, want[name], max(floor, 3 * plain_error), f"{net!r}: {name}")
        assert_close(again[name], array, 0, f"second {name}")
