"""Fast LSTM, GRU and RNN layers over sequences of any lengths, on CPU and NVIDIA GPU."""

import importlib
from typing import Any

from rnnkit.cells import GRU, LSTM, RNN
from rnnkit.combine import bidirectional, stack
from rnnkit.cpu.threads import get_num_threads, set_num_threads
from rnnkit.dynamic.scan import scan
from rnnkit.engine import Plan
from rnnkit.formats.keras import from_keras
from rnnkit.formats.onnx import from_onnx
from rnnkit.layer import Layer
from rnnkit.padding import pad, unpad
from rnnkit.ragged import Ragged
from rnnkit.training import Gradients

__version__ = "0.1.0"
__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Gradients",
    "Layer",
    "Plan",
    "Ragged",
    "bidirectional",
    "from_keras",
    "from_onnx",
    "get_num_threads",
    "pad",
    "scan",
    "set_num_threads",
    "stack",
    "unpad",
]


def __getattr__(name: str) -> Any:
    if name == "cuda":  # imported on demand, so that work on the CPU never loads the GPU's code
        return importlib.import_module("rnnkit.cuda")
    raise AttributeError(f"module 'rnnkit' has no attribute {name!r}")
