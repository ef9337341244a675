"""Which backend "auto" takes.

The fused kernels take few sequences at a time, so their time grows with the batch from the start. A product for each
step needs launches that cost the same for any batch, but uses the tensor cores better.
"""

from collections.abc import Iterator

from rnnkit.batch import Batch
from rnnkit.cuda import blas, input_product
from rnnkit.cuda.backend import Backend
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.fused import step
from rnnkit.cuda.fused.backend import FusedBackend
from rnnkit.cuda.macros import input_gates
from rnnkit.network import Network

_SIXTEEN_BIT_MARGIN = 1.3  # large batches of them take that much longer in the kernel than estimated


def quickest(network: Network, batch: Batch, device: Device, trains: bool, able: Iterator[Backend]) -> Backend | None:
    """Of the backends that can serve a call, which come in the order "fused", "blas", "cudnn"."""
    first = next(able, None)
    if isinstance(first, FusedBackend) and not _fused_is_quicker(network, batch, device, trains, first):
        return next(able, first)
    return first


def _fused_is_quicker(network: Network, batch: Batch, device: Device, trains: bool, fused: FusedBackend) -> bool:
    config, own = network.config, fused.microseconds(batch, device, trains)
    if own <= blas.least_microseconds(batch):
        return True
    other = blas.microseconds(device, network, batch)
    if step.serves(config, batch) and not trains:
        width, live = input_gates(network) * config.hidden_size, network.weights is None
        for depth in map(config.layer_input_size, range(config.num_layers)):
            other += (
                min(input_product.library_methods(config, live, batch.size, width, depth).values()) / config.num_layers
            )
    elif DTYPES[config.dtype].size == 2:
        own *= _SIXTEEN_BIT_MARGIN
    return own <= other
