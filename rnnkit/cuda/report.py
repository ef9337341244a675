"""What `python -m rnnkit` says of the GPU."""

from collections.abc import Callable

from rnnkit.cuda import compiler, cublas, device, libraries
from rnnkit.cuda.cudnn import api
from rnnkit.cuda.driver import cu


def library_lines() -> list[str]:
    """One line for each library: its version, or why it cannot be used."""
    try:
        bindings = libraries.python_module("bindings").__version__
    except libraries.UnavailableError as error:
        return [f"GPU: {error}"]
    probes = {
        "GPU": _gpus,
        "NVRTC": lambda: "{}.{}".format(*compiler.version()),
        "cuBLAS": cublas.version,
        "cuDNN": api.version,
    }
    return [f"cuda-python: {bindings}", *(f"{name}: {_outcome(probe)}" for name, probe in probes.items())]


def _outcome(probe: Callable[[], str]) -> str:
    try:
        return probe()
    except libraries.UnavailableError as error:
        return str(error)


def _gpus() -> str:
    gpus = ", ".join(f"{gpu} {gpu.name} (sm_{gpu.capability})" for gpu in map(device.get, range(device.count())))
    version = cu.cuDriverGetVersion()
    return f"{gpus}; driver for CUDA {version // 1000}.{version % 1000 // 10}"
