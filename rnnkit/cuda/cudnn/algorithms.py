"""Which of cuDNN's algorithms runs a call."""

from rnnkit.cuda.cudnn.descriptors import Algorithm, Rnn, Shape
from rnnkit.cuda.device import Device


def candidates(rnn: Rnn, shape: Shape, device: Device) -> list[Algorithm]:
    """Best first. cuDNN may refuse any but the last."""
    if shape.lengths or rnn.h_size != rnn.hidden_size or rnn.dtype == "float64" or shape.size > 8:
        return [Algorithm.STANDARD]
    return [Algorithm.PERSIST_STATIC, Algorithm.STANDARD]
