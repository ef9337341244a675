"""The keywords that all layers share."""

import re
import sys
from typing import Any, TypedDict

import numpy as np

from rnnkit import checks

SIZE_LIMIT = 2**24  # keeps every width times its gates inside the 32-bit dimensions of BLAS and cuDNN


class CommonOptions(TypedDict, total=False):
    bias: bool
    bidirectional: bool
    reverse: bool
    dropout: float
    clip: float | None
    batch_first: bool
    dtype: Any
    device: Any
    backend: str
    schedule: str
    tf32: bool
    seed: int | None


COMMON_DEFAULTS: CommonOptions = {
    "bias": True,
    "bidirectional": False,
    "reverse": False,
    "dropout": 0.0,
    "clip": None,
    "batch_first": False,
    "dtype": "float32",
    "device": "cpu",
    "backend": "auto",
    "schedule": "auto",
    "tf32": False,
    "seed": None,
}


def check_common(
    owner: str, input_size: int, hidden_size: int, num_layers: int, given: CommonOptions
) -> dict[str, Any]:
    """The shared arguments, checked and in their plainest spelling, defaults included."""
    for name in given.keys() - COMMON_DEFAULTS.keys():
        raise TypeError(f"{owner}() got an unexpected keyword argument {name!r}")
    options: dict[str, Any] = {
        "input_size": checks.integer("input_size", input_size, 1, SIZE_LIMIT),
        "hidden_size": checks.integer("hidden_size", hidden_size, 1, SIZE_LIMIT),
        "num_layers": checks.integer("num_layers", num_layers, 1, 4096),
        **COMMON_DEFAULTS,
        **given,
    }
    for name in ("bias", "bidirectional", "reverse", "batch_first", "tf32"):
        options[name] = checks.flag(name, options[name])
    if options["bidirectional"] and options["reverse"]:
        raise ValueError("reverse: expected False, as a bidirectional layer runs both ways, got True")
    options["dropout"] = checks.real("dropout", options["dropout"])
    if not 0 <= options["dropout"] <= 1:
        raise ValueError(f"dropout: expected a probability from 0 to 1, got {options['dropout']}")
    if options["clip"] is not None:
        options["clip"] = checks.real("clip", options["clip"])
        if not options["clip"] > 0:
            raise ValueError(f"clip: expected None or a positive bound, got {options['clip']}")
    if options["seed"] is not None:
        options["seed"] = checks.integer("seed", options["seed"], 0)
    options["device"] = device_name(options["device"])
    on_cpu = options["device"] == "cpu"
    place = " on the CPU" if on_cpu else ""
    dtypes = ("float32", "float64") if on_cpu else ("float32", "float64", "float16", "bfloat16")
    backends = ("auto", "fused", "blas") if on_cpu else ("auto", "fused", "blas", "cudnn")
    options["dtype"] = checks.choice(f"dtype{place}", dtype_name(options["dtype"]), dtypes)
    checks.choice(f"backend{place}", options["backend"], backends)
    checks.choice("schedule", options["schedule"], ("auto", "sequence", "batch"))
    return options


def device_name(device: object) -> str:
    name = str(device)  # also takes a torch.device
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ValueError(f"device: expected 'cpu', 'cuda' or 'cuda:N', got {device!r}")
    return name


def dtype_name(dtype: Any) -> object:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(dtype, torch.dtype):
        return str(dtype).removeprefix("torch.")
    try:
        return None if dtype is None else np.dtype(dtype).name
    except TypeError:
        return dtype  # bfloat16, or nothing that the caller's check will accept
