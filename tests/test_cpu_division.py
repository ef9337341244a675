"""Every way of dividing a call among threads gives the same result, and the planner's choices stay within bounds."""

import os
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rnnkit as rk
from rnnkit.cpu import isa, threads
from rnnkit.cpu.division import Division, Product
from rnnkit.cpu.planner import Planner
from tests.agreement import assert_matches_reference, assert_same_results
from tests.processes import run_script
from tests.variants import EQUATIONS, make, normal, random_ragged, random_resets, random_state

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=250)


def divisions(products):
    return st.builds(
        Division,
        teams=st.integers(1, 4),
        team_size=st.integers(1, 4),
        relay=st.integers(1, 3),
        groups=st.integers(1, 6),
        group_limit=st.sampled_from([1, 7, 64]),
        step_cost=st.sampled_from([0.0, 3.0]),
        chunk_rows=st.sampled_from([1, 20, 256]),
        input_product=st.sampled_from(products),
        recurrent_product=st.sampled_from(products),
        tile_rows=st.sampled_from([1, 6]),
        streams=st.booleans(),
        from_memory=st.booleans(),
        seconds=st.just(1.0),  # worth its threads, however slowly they start
    )


@seeded
@given(st.sampled_from(EQUATIONS), st.sampled_from(isa.supported()), st.data())
def test_any_division_matches_the_reference_with_any_number_of_threads(variant, instruction_set, data):
    division = data.draw(divisions([Product.VECTOR, Product.IN_PLACE] + [Product.TILE] * (instruction_set == "amx")))
    hidden = data.draw(st.sampled_from([5, 40, 150]))
    net = make(
        variant,
        data.draw(st.sampled_from([3, 140])),
        hidden,
        num_layers=data.draw(st.integers(1, 3)),
        **data.draw(st.sampled_from([{}, {"reverse": True}, {"bidirectional": True}])),
        **({"proj_size": hidden - 2} if variant == "lstm-projected" else {}),
    )
    lengths = np.random.default_rng(data.draw(st.integers(0, 99))).integers(
        0, 9, data.draw(st.sampled_from([1, 5, 40]))
    )
    x = rk.pad(random_ragged(net, lengths), value=np.nan)
    state = random_state(net, len(lengths)) if data.draw(st.booleans()) else None
    arguments = (x, state, lengths, random_resets(*x.shape[:2]), variant.startswith("lstm"))
    with (
        mock.patch.object(Planner, "choose", return_value=division),
        mock.patch.dict(os.environ, RNNKIT_ISA=instruction_set),
    ):
        with mock.patch.object(threads, "limit", 48):
            result = assert_matches_reference(net, *arguments)
        with mock.patch.object(threads, "limit", data.draw(st.integers(1, 5))):
            assert_same_results(net(*arguments), result)


@seeded
@given(st.sampled_from(EQUATIONS), st.integers(0, 5000), st.integers(0, 3000), st.floats(0, 1), st.integers(1, 96))
def test_a_plan_stays_within_the_thread_limit(variant, sequences, longest, fullness, limit):
    planner = Planner.for_network(make(variant, 30, 200, num_layers=3)._network, "avx512")
    division = planner.choose(sequences, longest, int(sequences * longest * fullness), limit)
    assert 1 <= division.threads <= limit
    assert division.groups >= 1
    assert 0 < division.seconds < np.inf
    assert 0 <= division.step_cost < np.inf


def test_a_tiny_call_stays_on_one_thread_and_a_large_one_takes_all(set_threads):
    set_threads(16)
    assert make("lstm", 8, 8).plan(normal(3, 1, 8)).threads == 1
    assert make("lstm", 64, 256).plan(normal(100, 256, 64)).threads == 16


def test_a_wide_input_of_one_narrow_sequence_is_shared_by_a_relay(set_threads):
    set_threads(2)
    net, x = make("lstm", 2000, 16), normal(1000, 2000)
    assert "relay of 2" in net.plan(x).detail
    assert_matches_reference(net, x)


@pytest.mark.parametrize(("scale", "on_tiles"), [(1, True), (1e-30, False), (1e30, False)])
def test_the_tile_unit_takes_only_weights_that_split_exactly(scale, on_tiles, monkeypatch):
    if "amx" not in isa.supported():
        pytest.skip("this CPU has no amx")
    monkeypatch.setenv("RNNKIT_ISA", "amx")
    net = make("lstm", 256, 128)
    net.load_state_dict(net.state_dict() | {"weight_ih_l0": net.state_dict()["weight_ih_l0"] * scale})
    x = normal(4, 64, 256) / np.float32(scale)
    assert ("amx" in net.plan(x).kernel) == on_tiles
    assert_matches_reference(net, x)


@pytest.mark.parametrize(
    ("files", "most"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_the_default_obeys_a_cgroup_quota(files, most, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "_CGROUPS", tmp_path)
    monkeypatch.setattr(threads, "limit", 0)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert rk.get_num_threads() == most


@pytest.mark.parametrize("limit", [1, 4])
def test_a_signal_ends_a_long_call_and_the_layer_works_on(limit):
    """Left alone, the call would outlast the script's time limit many times over."""
    run_script(f"""
    import signal
    import numpy as np, rnnkit as rk
    rk.set_num_threads({limit})
    net = rk.RNN(1, 512, num_layers=64, dtype="float64")
    short = np.ones((2, 1, 1))
    before = net(short)[0]
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        net(np.ones((600_000, 1, 1)))
    except KeyboardInterrupt:
        assert np.array_equal(net(short)[0], before)
    else:
        raise AssertionError("not interrupted")
    """)
