"""Every cell and variant in plain NumPy, written from the equations. It shares no code with rnnkit.

Vectors are rows, and names follow the equations: W and b act on the input, U and beta on the previous h.
"""

import numpy as np


def sigmoid(x):
    decay = np.exp(-np.abs(x))  # never overflows, and keeps the relative accuracy of the lower tail
    return np.where(x < 0, decay, 1) / (1 + decay)


ACTIVATIONS = {
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "identity": lambda x: x,
    "affine": lambda x, alpha=1.0, beta=0.0: alpha * x + beta,
    "leaky_relu": lambda x, alpha=0.01, _=0: np.where(x < 0, alpha * x, x),
    "thresholded_relu": lambda x, alpha=1.0, _=0: np.where((x > alpha) | np.isnan(x), x, 0),
    "scaled_tanh": lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x),
    "hard_sigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "elu": lambda x, alpha=1.0, _=0: np.where(x < 0, alpha * np.expm1(x), x),
    "softsign": lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x))),
    "softplus": lambda x: np.logaddexp(x, 0),
}


def activation(option, direction=0, clip=None):
    """The function that a layer's option names, with its argument bounded by `clip`."""
    option = option[direction] if isinstance(option, list) else option
    name, *parameters = (option,) if isinstance(option, str) else option
    return lambda x: ACTIVATIONS[name](x if clip is None else np.clip(x, -clip, clip), *parameters)


def lstm(options, direction, W, U, b, beta, weight_hr=None, weight_ch=None):
    G = activation(options["gate_activation"], direction, options["clip"])
    A = activation(options["candidate_activation"], direction, options["clip"])
    C = activation(options["cell_activation"], direction)
    p_i, p_f, p_o = (None,) * 3 if weight_ch is None else np.split(weight_ch, 3)

    def gate(a, peephole, c):
        return G(a if peephole is None else a + peephole * c)

    def step(x, h, c):
        a_i, a_f, a_z, a_o = np.split(x @ W.T + b + h @ U.T + beta, 4, axis=-1)
        i = gate(a_i, p_i, c)
        f = 1 - i if options["coupled_gates"] else gate(a_f, p_f, c)
        c = f * c + i * A(a_z)
        h = gate(a_o, p_o, c) * C(c)
        return h if weight_hr is None else h @ weight_hr.T, c

    return step


def gru(options, direction, W, U, b, beta):
    G = activation(options["gate_activation"], direction, options["clip"])
    A = activation(options["candidate_activation"], direction, options["clip"])
    (U_r, U_u, U_n), (beta_r, beta_u, beta_n) = np.split(U, 3), np.split(beta, 3)

    def step(x, h):
        a_r, a_u, a_n = np.split(x @ W.T + b, 3, axis=-1)
        r = G(a_r + h @ U_r.T + beta_r)
        u = G(a_u + h @ U_u.T + beta_u)
        n = A(a_n + (r * (h @ U_n.T + beta_n) if options["reset_after"] else (r * h) @ U_n.T + beta_n))
        return (u * h + (1 - u) * n if options["origin_mode"] else (1 - u) * h + u * n,)

    return step


def rnn(options, direction, W, U, b, beta):
    A = activation(options["activation"], direction, options["clip"])
    return lambda x, h: (A(x @ W.T + b + h @ U.T + beta),)


def cell_of(options):
    return lstm if "peepholes" in options else gru if "reset_after" in options else rnn


def state_widths(options):
    hidden = options["hidden_size"]
    return (options["proj_size"] or hidden, hidden) if cell_of(options) is lstm else (hidden,)


def rounded(array, dtype):
    """The nearest values of `dtype`. Those of the 16-bit types come in float32, in which they are computed on."""
    if dtype == "bfloat16":
        fraction, exponent = np.frexp(np.asarray(array, np.float64))
        return np.ldexp(np.rint(fraction * 256) / 256, exponent).astype(np.float32)
    return np.asarray(array).astype(dtype).astype(np.promote_types(dtype, np.float32))


def scan(step, x, state, lengths, resets, reverse, dtype):
    """One layer in one direction. Returns each part of the state at every step (0 in padding), and at the end."""
    state = [part.copy() for part in state]
    history = [np.zeros((len(x), *part.shape), part.dtype) for part in state]
    for t in reversed(range(len(x))) if reverse else range(len(x)):
        live = t < lengths
        edge = t + 1 if reverse else t  # a reset at `edge` parts it from the step before it
        if edge < len(x):
            for part in state:
                part[resets[edge] & (edge < lengths)] = 0
        for part, record, new in zip(state, history, step(x[t, live], *(part[live] for part in state)), strict=True):
            part[live] = record[t, live] = rounded(new, dtype)
    return history, state


@np.errstate(all="ignore")  # infinities and NaN are results like any other
def run(options, weights, x, state=None, lengths=None, resets=None, dtype="float64"):
    """The layer that `net.options` and `net.state_dict()` describe, on x [steps, batch, input], in `dtype`.

    state is (h,) or (h, c), each [layers * directions, batch, width], and resets is [steps, batch].
    Returns (y, final state, cells); cells is None unless the layer is an LSTM.
    """
    steps, batch, _ = x.shape
    suffixes = ["", "_reverse"] if options["bidirectional"] else [""]
    if state is None:
        state = [np.zeros((options["num_layers"] * len(suffixes), batch, width)) for width in state_widths(options)]
    state = [rounded(part, dtype) for part in state]
    lengths = np.full(batch, steps) if lengths is None else np.asarray(lengths)
    resets = np.zeros((steps, batch), bool) if resets is None else np.asarray(resets, bool)
    x, finals = rounded(x, dtype), []
    for layer in range(options["num_layers"]):
        histories = []
        for direction, suffix in enumerate(suffixes):
            end = f"_l{layer}{suffix}"
            own = {key.removesuffix(end): rounded(value, dtype) for key, value in weights.items() if key.endswith(end)}
            W, U = own.pop("weight_ih"), own.pop("weight_hh")
            b, beta = (own.pop(name, np.zeros_like(W[:, 0])) for name in ("bias_ih", "bias_hh"))
            step = cell_of(options)(options, direction, W, U, b, beta, **own)
            initial = [part[len(finals)] for part in state]
            history, final = scan(step, x, initial, lengths, resets, options["reverse"] or direction == 1, dtype)
            histories.append(history)
            finals.append(final)
        x, *cells = (np.concatenate(halves, axis=-1) for halves in zip(*histories, strict=True))
    return x, tuple(np.stack(part) for part in zip(*finals, strict=True)), cells[0] if cells else None
