"""The variants that every backend must serve, and seeded layers and inputs to try them on."""

import numpy as np

import rnnkit as rk
from tests import reference

# The variants that PyTorch and cuDNN have too.
STANDARD_VARIANTS = {
    "lstm": (rk.LSTM, {}),
    "lstm-no-bias": (rk.LSTM, {"bias": False}),
    "lstm-projected": (rk.LSTM, {"proj_size": 3}),
    "gru": (rk.GRU, {}),
    "gru-no-bias": (rk.GRU, {"bias": False}),
    "rnn": (rk.RNN, {}),
    "rnn-relu": (rk.RNN, {"activation": "relu"}),
}
VARIANTS = STANDARD_VARIANTS | {
    "lstm-peepholes": (rk.LSTM, {"peepholes": True}),
    "lstm-coupled": (rk.LSTM, {"coupled_gates": True}),
    "lstm-clipped": (rk.LSTM, {"clip": 0.4}),
    "lstm-activations": (
        rk.LSTM,
        {"gate_activation": "hard_sigmoid", "candidate_activation": "relu", "cell_activation": "identity"},
    ),
    "lstm-everything": (
        rk.LSTM,
        {
            "proj_size": 3,
            "peepholes": True,
            "coupled_gates": True,
            "clip": 0.7,
            "gate_activation": ("hard_sigmoid", 0.3, 0.45),
            "candidate_activation": ("scaled_tanh", 1.5, 0.7),
            "cell_activation": "softsign",
        },
    ),
    "gru-update-flipped": (rk.GRU, {"origin_mode": False}),
    "gru-reset-before": (rk.GRU, {"reset_after": False}),
    "gru-paddle": (rk.GRU, {"reset_after": False, "origin_mode": False}),
    "gru-activations": (rk.GRU, {"clip": 0.6, "gate_activation": "hard_sigmoid", "candidate_activation": "elu"}),
    "gru-reset-before-activations": (
        rk.GRU,
        {"reset_after": False, "clip": 0.6, "gate_activation": "softsign", "candidate_activation": "softplus"},
    ),
    "rnn-clipped": (rk.RNN, {"clip": 0.5, "activation": ("leaky_relu", 0.2)}),
}
# One variant for each set of equations.
EQUATIONS = ("lstm", "lstm-projected", "gru", "gru-reset-before", "rnn")


def make(variant, input_size=5, hidden_size=17, **options):
    """A seeded layer. The projected variants need a hidden size above 3, or another proj_size."""
    cell, own = VARIANTS[variant]
    return cell(input_size, hidden_size, **{"seed": 0} | own | options)


def normal(*shape, seed=1, dtype="float32"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def random_ragged(net, lengths, seed=1, dtype="float32"):
    data = normal(int(np.sum(lengths)), net.options["input_size"], seed=seed, dtype=dtype)
    return rk.Ragged.from_lengths(data, lengths)


def random_state(net, *batch, seed=2, dtype="float32"):
    """A state as `net` takes it: h or (h, c), without a batch axis unless its size is given."""
    options = net.options
    count = options["num_layers"] * (1 + options["bidirectional"])
    widths = reference.state_widths(options)
    parts = tuple(normal(count, *batch, width, seed=seed + i, dtype=dtype) for i, width in enumerate(widths))
    return parts if len(parts) == 2 else parts[0]


def random_resets(*shape, seed=4, rate=0.25):
    return np.random.default_rng(seed).random(shape) < rate
