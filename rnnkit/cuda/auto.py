"""When "auto" passes over a backend that could serve a call.

The fused kernel takes 8 sequences at a time, so its time grows with the batch from the start. A library's
product needs launches that cost the same for any batch, but uses the tensor cores better.
"""

from collections.abc import Iterator

from rnnkit.batch import Batch
from rnnkit.cuda.backend import Backend
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.fused.backend import FusedBackend
from rnnkit.cuda.macros import input_gates
from rnnkit.cuda.parameters import Shape
from rnnkit.network import Config, Network

# As measured on an H100.
_CUDNN_LAUNCHES, _BLAS_LAUNCHES = 5.0, 25.0  # microseconds for a stage: of one direction, and of both
_MULTIPLICATIONS = {"float32": 26e6, "tf32": 130e6, "float16": 250e6, "bfloat16": 250e6}  # in a microsecond
_BYTES = 2.5e6  # likewise
_MISALIGNED = 4  # how much slower the libraries' tensor-core products are on rows that are no multiple of 8
_SIXTEEN_BIT_MARGIN = 1.3  # large batches of them take that much longer in the kernel than estimated


def passes_over_cudnn(config: Config, batch: Batch) -> bool:
    """In float64 launches take most of the time. "blas" shares them between directions, and has less to set up."""
    return config.dtype == "float64" and (config.directions == 2 or batch.steps == 1)


def quicker(
    network: Network, batch: Batch, device: Device, fused: FusedBackend, others: Iterator[tuple[str, Backend]]
) -> Backend:
    """`fused`, or the first of the others that can serve this batch."""
    config, sequences = network.config, batch.mean_running
    stages = len(network.layout)
    launches = {"cudnn": _CUDNN_LAUNCHES * stages * config.directions, "blas": _BLAS_LAUNCHES * stages}
    own = fused.step_microseconds(sequences, device) * (1 if config.dtype == "float32" else _SIXTEEN_BIT_MARGIN)
    if own <= min(launches.values()):
        return fused
    name, other = next(others)
    units, gates = sequences * config.directions * config.hidden_size, input_gates(network)
    depth = sum(each.gates * each.units * each.depth for each in Shape.of_stages(network)) // config.hidden_size
    rate = _MULTIPLICATIONS["tf32" if config.tf32 and config.dtype == "float32" else config.dtype]
    if config.hidden_size % 8 and config.dtype != "float32":
        rate /= _MISALIGNED
    work = units * (depth / rate + (3 * gates + 3) * DTYPES[config.dtype].size / _BYTES)
    return fused if own <= launches[name] + work else other
