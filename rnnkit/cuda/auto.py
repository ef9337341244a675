"""When "auto" passes over a backend that could serve a call.

The fused kernels take few sequences at a time, so their time grows with the batch from the start. A library's
product needs launches that cost the same for any batch, but uses the tensor cores better.
"""

from collections.abc import Iterator

from rnnkit.batch import Batch
from rnnkit.cuda import cublas
from rnnkit.cuda.backend import Backend
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.fused import step
from rnnkit.cuda.fused.backend import FusedBackend
from rnnkit.cuda.macros import input_gates
from rnnkit.cuda.parameters import Shape
from rnnkit.network import Network

# Microseconds for a layer, and for a stage of a step, as measured on Hopper.
_LAYER, _STAGE = 30, 6
_SIXTEEN_BIT_MARGIN = 1.3  # large batches of them take that much longer in the kernel than estimated


def quickest(
    network: Network, batch: Batch, device: Device, trains: bool, able: Iterator[tuple[str, Backend]]
) -> Backend | None:
    """Of the backends that can serve a call, which come in the order "fused", "cudnn", "blas"."""
    _, first = next(able, (None, None))
    if isinstance(first, FusedBackend) and _fused_is_quicker(network, batch, device, trains, first):
        return first
    others = dict(able)
    return others.get("blas", first)


def _fused_is_quicker(network: Network, batch: Batch, device: Device, trains: bool, fused: FusedBackend) -> bool:
    config, sequences, shapes = network.config, batch.mean_running, Shape.of_stages(network)
    own = fused.microseconds(batch, device, trains)
    launches = _LAYER + batch.steps * len(shapes) * _STAGE
    if own <= launches:
        return True
    products = [(each.gates * each.units, each.depth) for each in shapes]
    gates = input_gates(network) * config.hidden_size
    if step.serves(config, batch) and not trains:
        inputs = sum(map(config.layer_input_size, range(config.num_layers)))
        products.append((gates, inputs // config.num_layers))
    elif DTYPES[config.dtype].size == 2:
        own *= _SIXTEEN_BIT_MARGIN
    rows = sequences * config.directions
    work = sum(cublas.work_microseconds(config.dtype, config.tf32, rows, *each, each[1]) for each in products)
    work += rows * (2 * gates + 3 * config.hidden_size) * DTYPES[config.dtype].size / cublas.BYTES_IN_MICROSECOND
    return own <= launches + batch.steps * work
