"""Writes paddle.npz: inputs of Paddle's own operators, and what they return.

Run in an environment of its own, with: pip install paddlepaddle==2.6.2 "numpy<2" setuptools
Arrays are stored as "case/name", and each case's attributes as JSON under "case/attributes".
"""

import itertools
import json
from pathlib import Path

import numpy as np
import paddle

LENGTHS = [3, 7, 1, 5]
INPUT, HIDDEN, BATCH, ROWS = 3, 4, len(LENGTHS), sum(LENGTHS)
RANDOM = np.random.default_rng(0)


def uniform(*shape):
    return RANDOM.uniform(-0.5, 0.5, shape).astype(np.float32)


def run(operator, inputs, attributes, wanted, scratch=()):
    """One case. The first input is the ragged one."""
    program, place, ragged = paddle.static.Program(), paddle.CPUPlace(), next(iter(inputs))
    variable = program.global_block().create_var
    program.global_block().append_op(
        type=operator,
        inputs={
            name: variable(name=name, shape=array.shape, dtype=array.dtype, lod_level=int(name == ragged))
            for name, array in inputs.items()
        },
        outputs={
            name: variable(name=name, dtype="int64" if name == "Length" else "float32") for name in (*wanted, *scratch)
        },
        attrs=dict(attributes),  # Paddle adds its own
    )
    feed = inputs | {ragged: paddle.base.create_lod_tensor(inputs[ragged], [LENGTHS], place)}
    results = paddle.static.Executor(place).run(program, feed=feed, fetch_list=wanted, return_numpy=False)
    outputs = {name: np.array(result) for name, result in zip(wanted, results, strict=True)}
    return operator, inputs | outputs | {"lengths": np.array(LENGTHS), "attributes": json.dumps(attributes)}


def fusion_lstm(use_peepholes, with_state, **attributes):
    inputs = {"X": uniform(ROWS, INPUT), "WeightX": uniform(INPUT, 4 * HIDDEN), "WeightH": uniform(HIDDEN, 4 * HIDDEN)}
    inputs["Bias"] = uniform(1, (7 if use_peepholes else 4) * HIDDEN)
    if with_state:
        inputs |= {"H0": uniform(BATCH, HIDDEN), "C0": uniform(BATCH, HIDDEN)}
    scratch = ["XX", "BatchedInput", "BatchedHidden", "BatchedCell", "ReorderedH0", "ReorderedC0", "CheckedCell"]
    return run("fusion_lstm", inputs, attributes | {"use_peepholes": use_peepholes}, ["Hidden", "Cell"], scratch)


def gru(with_state, **attributes):
    inputs = {"Input": uniform(ROWS, 3 * HIDDEN), "Weight": uniform(HIDDEN, 3 * HIDDEN), "Bias": uniform(1, 3 * HIDDEN)}
    if with_state:
        inputs["H0"] = uniform(BATCH, HIDDEN)
    return run("gru", inputs, attributes, ["Hidden"], ["BatchGate", "BatchResetHiddenPrev", "BatchHidden"])


def cases():
    for use_seq, use_peepholes, is_reverse in itertools.product([True, False], repeat=3):
        yield fusion_lstm(use_peepholes, True, use_seq=use_seq, is_reverse=is_reverse)
    for use_seq in (True, False):
        yield fusion_lstm(True, False, use_seq=use_seq, is_reverse=False)
    roles = ("gate_activation", "candidate_activation", "cell_activation")
    for names in (("tanh", "relu", "identity"), ("relu", "identity", "sigmoid"), ("identity", "sigmoid", "relu")):
        yield fusion_lstm(True, True, use_seq=True, is_reverse=False, **dict(zip(roles, names, strict=True)))
    for origin_mode, is_reverse in itertools.product([True, False], repeat=2):
        yield gru(True, origin_mode=origin_mode, is_reverse=is_reverse)
    yield gru(False, origin_mode=False, is_reverse=False)
    yield gru(True, origin_mode=False, is_reverse=False, gate_activation="tanh", activation="relu")
    for length, value in ((-1, uniform(1)), (9, uniform(INPUT))):
        inputs = {"X": uniform(ROWS, INPUT), "PadValue": value}
        yield run("sequence_pad", inputs, {"padded_length": length}, ["Out", "Length"])


if __name__ == "__main__":
    assert paddle.__version__ == "2.6.2"
    paddle.enable_static()
    stored = {f"{op}-{i}/{name}": value for i, (op, case) in enumerate(cases()) for name, value in case.items()}
    np.savez_compressed(Path(__file__).with_name("paddle.npz"), **stored)
