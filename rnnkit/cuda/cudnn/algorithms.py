"""Which of cuDNN's algorithms runs a call.

The choice is a function of the shape, not of a trial run, so it needs no synchronisation and results repeat exactly.
Costs are microseconds for one layer and direction, fitted on an H100. PERSIST_DYNAMIC never won there.
"""

from rnnkit.cuda.cudnn.descriptors import Algorithm, Rnn, Shape
from rnnkit.cuda.device import Device

_GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
_STANDARD_STEP = 13.0  # the host's time to launch a step's kernels


def candidates(rnn: Rnn, shape: Shape, device: Device) -> list[Algorithm]:
    """Best first. cuDNN may refuse any but the last."""
    if not _can_persist(rnn, shape):
        return [Algorithm.STANDARD]
    costs = {
        Algorithm.STANDARD: shape.steps * _STANDARD_STEP,
        Algorithm.PERSIST_STATIC: 7 + shape.steps * _static_step(rnn, shape.size),
        Algorithm.PERSIST_STATIC_SMALL_H: _small_cost(rnn, shape, device),
    }
    ranked = sorted(costs, key=costs.__getitem__)
    return ranked[: ranked.index(Algorithm.STANDARD) + 1]


def _can_persist(rnn: Rnn, shape: Shape) -> bool:
    if shape.lengths or rnn.h_size != rnn.hidden_size:
        return False
    # The persistent kernels approximate sigmoid and tanh: their error is up to 1e-5, where STANDARD's is 3e-7.
    return rnn.dtype == "float16" or (rnn.dtype == "float32" and (rnn.tf32 or rnn.mode == "relu"))


def _on_tensor_cores(rnn: Rnn, size: int) -> bool:
    return rnn.dtype == "float16" and rnn.hidden_size % 8 == 0 and size % 8 == 0


def _static_step(rnn: Rnn, size: int) -> float:
    hidden, lstm = rnn.hidden_size, rnn.mode == "lstm"
    weights = _GATES[rnn.mode] * hidden**2
    if lstm and rnn.directions == 1 and size < 8 and _on_tensor_cores(rnn, 8):
        size = 8  # this one kernel fills up a tile
    if not _on_tensor_cores(rnn, size) or (not lstm and (hidden % 32 or hidden > 1024)):
        return 0.3 + 0.75 * size * max(1, weights / 2.4e6) ** 3  # a sequence at a time; large weights leave the chip
    if size <= 64:
        return max(size / 13, 1.2 * rnn.directions**1.5) if lstm else min(0.7 + size / 5, 7)
    if size % 32 or hidden % 32:
        return size / 4
    return size / (9 if hidden > 512 else 32 if lstm and hidden <= 256 else 19)


def _small_cost(rnn: Rnn, shape: Shape, device: Device) -> float:
    weights = _GATES[rnn.mode] * rnn.hidden_size**2
    if _on_tensor_cores(rnn, shape.size):
        setup, step, per_block = weights / 6000, weights / 60000, 8
    else:
        setup, step, per_block = weights / 2000, weights / 36000, 1
    if weights > 2**16 and (per_block == 1 or rnn.mode != "gru"):
        step *= 1.8  # the weights no longer fit a block's registers
    waves = -(-shape.size // (per_block * device.multiprocessors))
    return waves * (setup + shape.steps * max(0.5, step))
