import collections
import itertools

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import rnnkit as rk
from tests.agreement import assert_close, assert_result_matches, assert_same_results
from tests.variants import EQUATIONS, make, normal, random_ragged, random_state

LENGTHS = [2, 0, 5, 3, 5, 1]  # their sort is not its own inverse


def ragged(lengths=LENGTHS, convert=np.asarray):
    return rk.Ragged.from_lengths(convert(normal(sum(lengths), 3, dtype="float64")), lengths)


def decay(x, h):
    """A step whose result depends on the order of its inputs, in any library."""
    h = 0.5 * h + x
    return h * x, h


def one_by_one(x, state, reverse=False):
    """`decay` over each sequence on its own: the output rows and the final states."""
    rows, finals = [None] * len(x.data), []
    for (start, stop), h in zip(itertools.pairwise(x.offsets), state, strict=True):
        for row in range(start, stop)[:: -1 if reverse else 1]:
            rows[row], h = decay(x.data[row], h)
        finals.append(h)
    return rows, finals


def lod_of(x):
    return [level.tolist() for level in x.lod]


@settings(derandomize=True, deadline=None, max_examples=60)
@example([0, 0], False, torch.from_numpy)
@example([], False, torch.from_numpy)
@given(st.lists(st.integers(0, 6), max_size=20), st.booleans(), st.sampled_from([np.asarray, torch.from_numpy]))
def test_equals_each_sequence_on_its_own(lengths, reverse, convert):
    x, state = ragged(lengths, convert), convert(normal(len(lengths), 3, seed=2, dtype="float64"))
    y, final = rk.scan(decay, x, state, reverse)
    assert lod_of(y) == lod_of(x)
    assert type(y.data) is type(final) is type(state)
    assert (y.data.shape, final.shape) == (x.data.shape, state.shape)
    assert (y.data.tolist(), final.tolist()) == tuple(
        [a.tolist() for a in each] for each in one_by_one(x, state, reverse)
    )


def test_the_batch_is_sorted_and_shrinks():
    seen = []
    rk.scan(lambda x, state: (seen.append(x.tolist()), None), rk.Ragged(np.arange(12), [0, 4, 9, 12]))
    assert seen == [[4, 0, 9], [5, 1, 10], [6, 2, 11], [7, 3], [8]]


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
@pytest.mark.parametrize("lengths", [LENGTHS, [4], [3, 3]])
def test_a_step_may_work_in_place(lengths, convert):
    def accumulate(x, total):
        total += x
        x *= 0
        return total, total

    x, state = ragged(lengths, convert), convert(np.zeros((len(lengths), 3)))
    y, _ = rk.scan(accumulate, x, state)
    assert_close(y, np.concatenate([each.cumsum(0) for each in ragged(lengths)]), 1e-15)
    assert_close(x, ragged(lengths), 0)
    assert not state.any()


def test_tuples_and_dicts():
    Memory = collections.namedtuple("Memory", "h steps")

    def step(x, state):
        y, h = decay(x["pair"][0] * x["pair"][1], state["memory"].h)
        return {"y": y, "more": (x["ids"], None)}, {"memory": Memory(h, state["memory"].steps + 1)}

    x, h = ragged(), normal(6, 3)
    ids = rk.Ragged(np.arange(16), x.offsets)
    y, final = rk.scan(step, {"ids": ids, "pair": (x, x)}, {"memory": Memory(h, [0] * 6)})
    assert_same_results((y["y"], final["memory"].h), rk.scan(decay, x.with_data(x.data**2), h))
    assert (y["more"][0].data.tolist(), y["more"][1]) == (list(range(16)), None)
    assert final["memory"].steps.tolist() == LENGTHS


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_a_dtype_that_widens_loses_nothing(convert):
    y, final = rk.scan(lambda x, h: (h, h + x), ragged(convert=convert), convert(np.zeros((6, 3), np.int8)))
    assert_same_results((y, final), rk.scan(lambda x, h: (h, h + x), ragged(), np.zeros((6, 3))))


def test_strided_outputs_and_python_objects():
    words = rk.Ragged(np.array(list("abcde"), object), [0, 2, 2, 5])
    y, final = rk.scan(lambda x, text: (text + x, text + x), words, np.array(list("123"), object))
    assert (y.data.tolist(), final.tolist()) == (["1a", "1ab", "3c", "3cd", "3cde"], ["1ab", "2", "3cde"])
    assert_close(rk.scan(lambda x, _: (x[:, ::-2], None), ragged())[0], ragged().data[:, ::-2], 0)


def test_the_last_axis_may_hold_the_sequences():
    x, h = ragged(), normal(6, 3)
    y, final = rk.scan(lambda x, h: (decay(x, h.T)[0], decay(x, h.T)[1].T), x, h.T, state_axis=-1)
    assert_same_results((y, final.T), rk.scan(decay, x, h))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("variant", EQUATIONS)
def test_a_layers_step_gives_the_layer(variant, reverse):
    net = make(variant, num_layers=2)
    for lengths in (LENGTHS, [9, 1], [0, 0], [2]):  # nothing may linger from one scan to the next
        x = random_ragged(net, lengths)
        for state in (None, random_state(net, len(lengths)), random_state(net, len(lengths), dtype="float64")):
            result = rk.scan(net.step, x, state, reverse, state_axis=1)
            assert_result_matches(result, net.to(reverse=reverse), x, state)
            assert result[1][0].dtype == np.float32


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_parts_of_the_state_may_start_as_none(convert):
    lower, upper = make("lstm", 3, 4), make("gru", 4, 2)

    def step(x, state):
        middle, first = lower.step(x, state[0])
        y, second = upper.step(middle, state[1])
        return y, (first, second)

    x = ragged(convert=convert)
    y, (first, second) = rk.scan(step, x, (None, None), state_axis=1)
    middle, want = lower(x)
    assert_same_results((middle, first), (middle, want), 2e-6)
    assert_same_results((y, second), upper(middle), 2e-6)


NESTED = [[0, 1, 1, 4], [0, 2, 3, 3, 6], [0, 2, 2, 7, 10, 15, 16]]


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_hierarchical_rnn_is_two_nested_calls(reverse, convert):
    def sentence_step(sentences, h):
        words, summary = rk.scan(decay, sentences, 0 * h)
        y, h = decay(summary, h)
        return {"words": words, "sentences": y}, h

    x, state = rk.Ragged(ragged(convert=convert).data, NESTED[1:]), convert(normal(4, 3, dtype="float64"))
    y, final = rk.scan(sentence_step, x, state, reverse, level=0)
    words, summaries = rk.scan(decay, x, convert(np.zeros((6, 3))))
    assert (lod_of(y["words"]), lod_of(words), lod_of(y["sentences"])) == (NESTED[1:], NESTED[1:], NESTED[1:2])
    assert_close(y["words"], words, 0)
    assert_same_results((y["sentences"], final), rk.scan(decay, rk.Ragged(summaries, NESTED[1]), state, reverse))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("level", [0, 1, 2, -2])
@pytest.mark.parametrize("lod", [NESTED, [[0, 0], [0], [0]], [[0, 1], [0, 2], [0, 0, 0]]])
def test_every_level_keeps_its_offsets(lod, level, reverse):
    x = rk.Ragged(np.arange(lod[-1][-1]), lod)
    y, counts = rk.scan(lambda x, count: (x, count + 1), x, np.zeros(len(lod[level]) - 1), reverse, level)
    assert (lod_of(y), y.data.tolist(), counts.tolist()) == (lod, x.data.tolist(), np.diff(lod[level]).tolist())


def test_a_step_may_return_sequences_of_its_own_lengths():
    y, _ = rk.scan(lambda n, _: (rk.Ragged.from_lengths(n.repeat(n), n), None), rk.Ragged([2, 0, 1, 3], [0, 1, 4]))
    assert (lod_of(y), y.data.tolist()) == ([[0, 1, 4], [0, 2, 2, 3, 6]], [2, 2, 1, 3, 3, 3])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("level", [0, 1])
def test_gradients_match_finite_differences(level, reverse):
    def run(data, state, weight):
        def words(x, h):
            return decay(torch.tanh(x @ weight), h)

        def sentences(x, h):
            return rk.scan(words, x, h)

        y, final = rk.scan(words if level else sentences, rk.Ragged(data, NESTED[1:]), state, reverse, level)
        return y.data, final

    arguments = [torch.tensor(normal(rows, 3, dtype="float64"), requires_grad=True) for rows in (16, 4 + 2 * level, 3)]
    assert torch.autograd.gradcheck(run, arguments, fast_mode=True)


def test_work_is_linear_in_the_rows_forward_and_backward():
    class Elements(TorchDispatchMode):
        written = 0

        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **keywords or {})
            self.written += sum(each.numel() for each in tree_leaves(result) if isinstance(each, torch.Tensor))
            return result

    def elements_per_row(scale):
        x = ragged([20 * scale, *range(10), *[1] * 20 * scale], lambda a: torch.tensor(a, requires_grad=True))
        with Elements() as count:
            y, final = rk.scan(decay, x, torch.zeros(len(x), 3, requires_grad=True))
            (y.data.sum() + final.sum()).backward()
        return count.written / len(x.data)

    assert elements_per_row(10) < 1.3 * elements_per_row(1)


def at_step_2(wrong):
    """A step that returns `wrong(x, h)` when the batch of LENGTHS has shrunk to 3."""
    return lambda x, state: wrong(x, state[0]) if len(x) == 3 else ({"y": x}, state)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (at_step_2(lambda x, h: x), r"step 2: expected a pair \(output, state\), got a numpy array of shape \(3, 3\)"),
        (at_step_2(lambda x, h: ({"y": x[:1]}, (h,))), r"step 2: output\['y'\]: expected .*\(3, 3\), got .*\(1, 3\)"),
        (at_step_2(lambda x, h: ({"y": x[:, 0]}, (h,))), r"step 2: output\['y'\]: expected .*\(3, 3\), got .*\(3,\)"),
        (at_step_2(lambda x, h: ({"z": x}, (h,))), r"step 2: output: expected a dict with keys \['y'\], got .*'z'"),
        (at_step_2(lambda x, h: ({"y": torch.tensor(x)}, (h,))), "step 2: .*expected a numpy .* got a torch array"),
        (at_step_2(lambda x, h: ({"y": x}, (h, h))), "step 2: state: expected a tuple of 1, got a tuple of 2"),
        (at_step_2(lambda x, h: ({"y": x}, (None,))), r"step 2: state\[0\]: expected .*, got None"),
        (lambda x, state: (x, (state[0][:, :2],)), r"step 0: state\[0\]: expected .*\(5, 3\), got .*\(5, 2\)"),
        (lambda x, state: (x, state[0]), "step 0: state: expected a tuple of 1, got a numpy array"),
        (lambda x, state: (x if len(x) == 4 else None, state), "step 1: output: expected None, got a numpy"),
        (lambda x, state: (1.5, state), "step 0: output: expected a NumPy, CuPy or PyTorch array, got float"),
        (lambda x, state: (rk.Ragged(x, [0, 5]), state), "step 0: output: expected a Ragged of 5 .* got a Ragged of 1"),
    ],
)
def test_a_wrong_return_names_the_step_and_the_value(step, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rk.scan(step, ragged(), (np.zeros((6, 3)),))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": (ragged([1, 5, 2]), ragged([2, 5, 1]))}, r"inputs\[1\]: .* length 1 for sequence 0, got 2"),
        ({"inputs": {"a": ragged([4]), "b": ragged([4, 0])}}, r"inputs\['b'\]: .* inputs\['a'\], with 1 sequences"),
        ({"inputs": (ragged(), rk.Ragged(ragged().data, NESTED))}, "1 levels, got 3"),
        ({"inputs": np.zeros((4, 3))}, "inputs: expected a Ragged, got a numpy array"),
        ({"inputs": ()}, "inputs: expected at least one"),
        ({"state": np.zeros((7, 3))}, r"state: expected 6 entries along axis 0 .* got shape \(7, 3\)"),
        ({"state": {"h": 0.0}}, r"state\['h'\]: expected a NumPy, CuPy or PyTorch array, got float"),
        ({"state_axis": 2}, r"state: expected an array with an axis 2"),
        ({"level": 1}, "level: expected at most 0, got 1"),
        ({"step": None}, "step: expected a function"),
    ],
)
def test_wrong_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rk.scan(**{"step": decay, "inputs": ragged(), "state": np.zeros((6, 3))} | arguments)
