"""torch.nn's LSTM, GRU and RNN on rnnkit's kernels. `accelerate(model)` swaps them into a model."""

from rnnkit.torch.modules import GRU, LSTM, RNN
from rnnkit.torch.swap import accelerate, restore

__all__ = ["GRU", "LSTM", "RNN", "accelerate", "restore"]
