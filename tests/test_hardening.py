"""Nothing that a caller does, or that happens during a call, crashes the process or spoils the layer."""

import contextlib
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import rnnkit as rk
from tests.agreement import assert_same_results
from tests.processes import run_script
from tests.variants import EQUATIONS, make, normal, random_state

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
numbers = st.integers(-2, 6) | st.sampled_from([2**31, 2**63, -(2**63), 2**70, 0.5, np.nan, np.inf, True])
dtypes = st.sampled_from(["f4", ">f4", "f8", "f2", "i8", "u8", "i1", "?", "c8", "U1", "M8[s]"])
junk = st.recursive(
    st.none()
    | numbers
    | st.just("ab")
    | st.builds(np.ones, hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5), dtypes),
    lambda inner: st.lists(inner, max_size=4) | st.tuples(inner, inner),
    max_leaves=6,
)


def spoilt(data, good):
    """The good arguments, with one or two of them replaced by anything."""
    names = data.draw(st.sets(st.sampled_from(list(good)), min_size=1, max_size=2))
    return good | {name: data.draw(junk, label=name) for name in sorted(names)}


@contextlib.contextmanager
def refusal_names_one_of(names):
    try:
        with np.errstate(all="ignore"):
            yield
    except (ValueError, TypeError) as error:
        assert str(error).startswith(tuple(names)) and "expected" in str(error), error


@seeded
@given(st.sampled_from(EQUATIONS), st.sampled_from(["__call__", "step", "vjp", "plan", "backward"]), st.data())
def test_any_argument_gives_a_result_or_an_error_that_names_it(variant, method, data):
    net, x = make(variant, 5, 4, num_layers=2), normal(4, 3, 5)
    (y, state), backward = net.vjp(x)
    good = {"x": x, "state": random_state(net, 3), "lengths": [4, 0, 2], "resets": np.zeros((4, 3), bool)}
    if method == "step":
        good = {"x": x[0], "state": state, "resets": [False] * 3}
    elif method == "backward":
        good = {"dy": y, "dstate": state, "dcells": None, "wrt": "x"}
    with refusal_names_one_of(good):
        getattr(net, method, backward)(**spoilt(data, good))
    assert_same_results(net(x), (y, state))


@seeded
@given(st.sampled_from(["Ragged", "from_lengths", "pad", "unpad"]), st.data())
def test_any_ragged_argument_gives_a_result_or_an_error_that_names_it(name, data):
    rows = normal(5, 2)
    function, good = {
        "Ragged": (rk.Ragged, {"data": rows, "offsets": [0, 2, 5]}),
        "from_lengths": (rk.Ragged.from_lengths, {"data": rows, "lengths": [2, 3]}),
        "pad": (rk.pad, {"x": rk.Ragged(rows, [0, 2, 5]), "value": 1, "level": 0, "batch_first": True}),
        "unpad": (rk.unpad, {"padded": normal(3, 2, 2), "lengths": [2, 3], "norm_by_times": True}),
    }[name]
    with refusal_names_one_of(good):
        result = function(**spoilt(data, good))
        if isinstance(result, rk.Ragged) and result.data.dtype.kind in "fiubc":
            assert len(rk.pad(result, batch_first=True)) == len(result)
        elif isinstance(result, rk.Ragged):  # it holds anything, such as words
            with pytest.raises(TypeError, match="x: expected numbers"):
                rk.pad(result)


def test_an_array_without_axes_is_refused_by_name_where_a_list_is_due():
    (y, _), backward = make("gru").vjp(normal(4, 3, 5))
    takers = {"wrt": lambda wrt: backward(y, wrt=wrt), "layers": rk.stack, "sequences": rk.Ragged.from_sequences}
    for name, take in takers.items():
        with pytest.raises((TypeError, ValueError), match=f"^{name}: expected"):
            take(np.ones(()))


@contextlib.contextmanager
def flickering(array, wrong):
    """Another thread switches the array between its values and wrong ones."""
    right, stop = array.copy(), threading.Event()

    def switch():
        while not stop.is_set():
            for values in (wrong, right):
                array[...] = values
                stop.wait(1e-5)

    thread = threading.Thread(target=switch)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("use", ["call", "gradients", "unpad", "offsets"])
def test_lengths_that_another_thread_changes_give_the_right_result_or_an_error(use):
    net, x, lengths = make("gru", 5, 32), normal(40, 30, 5), np.arange(30)
    indices = np.r_[0, lengths.cumsum()] if use == "offsets" else lengths
    run = {
        "call": lambda: net(x, None, indices)[0],
        "gradients": lambda: net.vjp(x, None, indices)[1](np.ones((40, 30, 32))).x,
        "unpad": lambda: rk.unpad(x, indices).data,
        "offsets": lambda: rk.pad(net(rk.Ragged(x.reshape(-1, 5)[:435], indices))[0]),
    }[use]
    want, finished = run(), 0
    with flickering(indices, 2**40):
        while finished < 30:
            with refusal_names_one_of(["lengths", "offsets"]):
                assert np.array_equal(run(), want)
                finished += 1


@pytest.mark.parametrize("use", ["net(x)[0]", "net.vjp(x)[1](dy).x"])
def test_memory_running_out_at_any_point_is_a_memory_error_and_the_layer_survives(use):
    """The limit on the address space rises a little at a time, so that each large allocation fails in turn."""
    run_script(
        f"""
        import re, resource, numpy as np, rnnkit as rk
        net, x, dy = rk.LSTM(64, 512, 2, seed=0), np.ones((20, 100, 64), "f4"), np.ones((20, 100, 512), "f4")
        rk.LSTM(64, 64)(x)  # OpenMP ends the process if it cannot start a thread
        in_use = int(re.findall(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[0]) << 10
        messages = set()
        for spare in range(1 << 20, 1 << 30, 1 << 20):
            resource.setrlimit(resource.RLIMIT_AS, (in_use + spare, -1))
            try:
                got = {use}
                break
            except MemoryError as error:
                messages.add(str(error))
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        assert len(messages) >= 3, messages
        net = net.to("cpu")
        assert np.array_equal(got, {use})
    """,
        OMP_NUM_THREADS="2",
    )
