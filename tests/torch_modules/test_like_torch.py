"""Whatever torch.nn takes gives the same results, gradients and errors."""

import random
from itertools import product

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pack_sequence

import rnnkit.torch
from tests.torch_modules.support import (
    CELLS,
    HIDDEN,
    INPUT,
    assert_accurate,
    assert_like_torch,
    assert_same,
    leaf,
    make,
    outputs,
    quiet_projections,
    random_state,
    run,
    twin,
)

pytestmark = quiet_projections


def draw_case(seed, device):
    """A module and its arguments. The GPU keeps to a few sizes, each of which it compiles."""
    draw, cell = random.Random(seed), CELLS[seed % 3]
    torch.manual_seed(seed)
    sizes = (INPUT, HIDDEN) if device == "cuda" else (draw.randint(1, 40), draw.choice([4, 16, 17, 35, 64, 70]))
    options = {name: draw.random() < 0.5 for name in ("bias", "batch_first", "bidirectional")}
    options["num_layers"] = draw.randint(1, 4)
    if cell == "LSTM" and draw.random() < 0.3:
        options["proj_size"] = 3 if device == "cuda" else draw.randrange(1, sizes[1])
    if cell == "RNN":
        options["nonlinearity"] = draw.choice(["tanh", "relu"])
    if options["num_layers"] > 1:  # the twin is on the CPU, so only there does it draw the same masks
        options["dropout"] = draw.choice([0, 0.3, 1] if device == "cpu" else [0, 1])
    dtype = torch.float64 if draw.random() < 0.25 else torch.float32
    module = getattr(rnnkit.torch, cell)(*sizes, **options, dtype=dtype).to(device).train(draw.random() < 0.7)
    steps, batch = draw.choice([1, 2, 7, 20]), draw.choice([1, 2, 5, 19])
    form = draw.choice(["dense", "dense", "unbatched", "packed", "packed unsorted"])
    x = torch.randn(steps, batch, sizes[0])
    if form.startswith("packed"):
        lengths = [draw.randint(1, steps) for _ in range(batch)]
        x = pack_padded_sequence(x, lengths if "un" in form else sorted(lengths)[::-1], enforce_sorted="un" not in form)
    else:
        x = x[:, 0] if form == "unbatched" else x.transpose(0, int(options["batch_first"]))
    return module, x, random_state(module, *[batch] * (form != "unbatched")) if draw.random() < 0.6 else None


@pytest.mark.parametrize(
    ("device", "seed"), [*product(["cpu"], range(120)), *product(["cuda"], range(36))], indirect=["device"]
)
def test_results_and_gradients_for_any_arguments(device, seed, engine_only):
    module, x, state = draw_case(seed, device)

    def seeded(module):
        torch.manual_seed(seed)
        return run(module, x, state)

    got = seeded(module)
    assert_accurate(got, lambda dtype: seeded(twin(module, dtype)))
    assert {(each.dtype, each.device.type) for each in got.values()} == {(module.weight_ih_l0.dtype, device)}
    with torch.no_grad():
        torch.manual_seed(seed)
        inferred = outputs(module(*(leaf(each, module.weight_ih_l0) for each in (x, state))))
    assert_same(inferred, list(got.values())[: len(inferred)], 2e-6)


def test_a_packed_result_keeps_the_inputs_order(device, engine_only):
    x = pack_sequence([torch.randn(length, INPUT, device=device) for length in (2, 5, 3)], enforce_sorted=False)
    y, _ = make(device=device)(x)
    assert type(y) is PackedSequence
    assert all(ours is given for ours, given in zip(y[1:], x[1:], strict=True))


@pytest.mark.parametrize("cell", CELLS)
def test_the_same_seed_gives_the_same_checkpoint(cell):
    arguments = (INPUT, HIDDEN, 2, *["relu"] * (cell == "RNN"), False, True, 0.25, True, *[3] * (cell == "LSTM"))
    modules = []
    for library in (rnnkit.torch, nn):
        torch.manual_seed(3)
        modules.append(getattr(library, cell)(*arguments))
    ours, theirs = modules
    assert isinstance(ours, type(theirs))
    assert repr(ours) == repr(theirs)
    assert vars(ours).keys() == vars(theirs).keys()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_same(ours.state_dict(), theirs.state_dict())


def test_attributes_changed_after_a_call_count(device, engine_only):
    module, x = make(device=device, num_layers=2), torch.randn(4, 3, INPUT)
    assert_like_torch(module, x)
    module.batch_first, module.dropout = True, 1.0
    assert_like_torch(module, x)


def test_the_default_device_and_dtype_do_not_matter(engine_only):
    module, x, lengths = make(), torch.randn(4, 3, INPUT), [4, 0, 2]
    want = outputs(module(x, lengths=lengths)) + outputs(module(x))
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"), torch.no_grad():
            assert_same(outputs(module(x, lengths=lengths)) + outputs(module(x)), want, 2e-6)
    finally:
        torch.set_default_dtype(torch.float32)


def error_of(function, *arguments, **keywords):
    with pytest.raises(Exception) as raised:
        function(*arguments, **keywords)
    return raised.type, str(raised.value)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(
    "options",
    [{"hidden_size": 0}, {"hidden_size": 2.0}, {"dropout": 2}, {"proj_size": 9}, {"nonlinearity": "elu"}, {"size": 1}],
    ids=str,
)
def test_the_constructors_errors(cell, options):
    options = {"input_size": 3, "hidden_size": 4} | options
    assert error_of(getattr(rnnkit.torch, cell), **options) == error_of(getattr(nn, cell), **options)


BAD_CALLS = {
    "one axis": lambda x, h: (x[0, 0], None),
    "four axes": lambda x, h: (x[None], None),
    "narrow input": lambda x, h: (x[..., 1:], None),
    "float64 input": lambda x, h: (x.double(), None),
    "integer input": lambda x, h: (x.long(), None),
    "a state of batch 1": lambda x, h: (x, h[:, :1]),
    "too few layers": lambda x, h: (x, h[:1]),
    "an unbatched state": lambda x, h: (x, h[:, 0]),
    "a batched state": lambda x, h: (x[:, 0], h),
    "float64 state": lambda x, h: (x, h.double()),
    "a state elsewhere": lambda x, h: (x, h.to("meta" if h.is_cpu else "cpu")),
}


@pytest.mark.parametrize("cell", ["LSTM", "GRU"])
@pytest.mark.parametrize("case", BAD_CALLS)
def test_a_calls_errors(case, cell, device):
    module, x = make(cell, device, num_layers=2), torch.randn(4, 3, INPUT, device=device)
    bad, h = BAD_CALLS[case](x, torch.randn(2, 3, HIDDEN, device=device))
    state = (h, h) if cell == "LSTM" and h is not None else h
    want = error_of(twin(module, torch.float32).to(device), bad, state)
    with torch.no_grad():
        assert error_of(module, bad, state) == want
    assert error_of(module, bad, state) == want
    assert error_of(module, bad, state, lengths=[4, 1, 2] if bad.ndim == 3 else 4) == want
    assert_like_torch(module, x)


@pytest.mark.parametrize("batch", [1, 4])
def test_a_packed_calls_state_is_checked(batch, device):
    module = make(device=device)
    x = pack_sequence([torch.ones(length, INPUT, device=device) for length in (2, 5, 3)], enforce_sorted=False)
    with pytest.raises(RuntimeError, match=rf"Expected hidden\[0\] size \(1, 3, 17\), got \[1, {batch}, 17\]"):
        module(x, random_state(module, batch))
