"""Which backend "auto" takes.

The fused kernels take few sequences at a time, so their time grows with the batch from the start. A product for each
step needs launches that cost the same for any batch, but uses the tensor cores better.
"""

from collections.abc import Iterator

from rnnkit.batch import Batch
from rnnkit.cuda import blas, cublas, input_product
from rnnkit.cuda.backend import Backend
from rnnkit.cuda.cudnn.backend import CudnnBackend
from rnnkit.cuda.device import Device
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.fused import step
from rnnkit.cuda.fused.backend import FusedBackend
from rnnkit.cuda.macros import input_gates
from rnnkit.cuda.parameters import Shape
from rnnkit.network import Network

# As measured on Hopper: how much longer than their estimates the fused kernels take for large batches, by the size of
# an element, and how much longer they take both ways than forwards.
_MARGINS, _BOTH_WAYS = {2: 1.25, 4: 1.05, 8: 1.2}, 2.1
_STEP_MARGIN = 1.1  # likewise for a large single step
_CUDNN_GAIN = 1.15  # over "blas", where it suits
_LEAST_FOR_CUDNN = {2: 4e9, 8: 1e9}  # multiplications in a step


def quickest(network: Network, batch: Batch, device: Device, trains: bool, able: Iterator[Backend]) -> Backend | None:
    """Of the backends that can serve a call, which come in the order "fused", "blas", "cudnn"."""
    chosen = next(able, None)
    if isinstance(chosen, FusedBackend):
        own = chosen.microseconds(batch, device, trains)
        if own <= blas.least_microseconds(batch):
            return chosen
        if not _fused_is_quicker(network, batch, device, trains, own):
            chosen = next(able, chosen)
        elif not step.serves(network.config, batch):
            return chosen
    if trains or not _suits_cudnn(network, batch):
        return chosen
    return next((each for each in able if isinstance(each, CudnnBackend)), chosen)


def _fused_is_quicker(network: Network, batch: Batch, device: Device, trains: bool, own: float) -> bool:
    config, other = network.config, blas.microseconds(device, network, batch)
    if trains:
        own, other = own * _BOTH_WAYS, other + blas.microseconds(device, network, batch, backwards=True)
    elif step.serves(config, batch):
        width, live = input_gates(network) * config.hidden_size, network.weights is None
        depths = map(config.layer_input_size, range(config.num_layers))
        inputs = [min(input_product.library_methods(config, live, batch.size, width, each).values()) for each in depths]
        return own * _STEP_MARGIN <= other + sum(inputs) / len(inputs)
    elif _suits_cudnn(network, batch):
        other /= _CUDNN_GAIN
    return own * _MARGINS[DTYPES[config.dtype].size] <= other


def _suits_cudnn(network: Network, batch: Batch) -> bool:
    """Where each step is one large product that neither splitting nor padding would speed up, it moves fewer bytes."""
    config, shapes = network.config, Shape.of_stages(network)
    if config.dtype == "float32" or network.weights is None or not batch.all_equal:
        return False
    work = batch.size * config.directions * sum(each.gates * each.units * each.depth for each in shapes)
    depths = config.input_size, *(each.depth for each in shapes)
    padding_helps = any(cublas.is_misaligned(config.dtype, False, depth) for depth in depths)
    return not padding_helps and work >= _LEAST_FOR_CUDNN[DTYPES[config.dtype].size]
