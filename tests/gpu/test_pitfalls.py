"""Faults of other libraries that the other tests do not try on every backend, such as growth and lack of memory."""

import itertools
import sys
import threading

import numpy as np
import pytest

import rnnkit as rk
from benchmarks import leakcheck
from tests.agreement import FLOORS, assert_close, assert_matches_reference, assert_same_results, host
from tests.gpu.support import BACKENDS, DEVICE_LIBRARIES, cuda_torch, make, moved, needs_gpu
from tests.variants import normal, random_ragged, random_state

pytestmark = [needs_gpu, pytest.mark.parametrize("backend", BACKENDS)]


@pytest.mark.parametrize("library", ["numpy", *DEVICE_LIBRARIES])
def test_bad_lengths_and_states_are_named_and_the_next_call_works(backend, library):
    net = make("lstm", backend)
    x, (h, c), one = moved((normal(4, 3, 5), random_state(net, 3), normal(1, 1, 17)), library)
    elsewhere = moved(normal(1, 3, 17), "rnnkit" if library == "numpy" else "numpy")
    for arguments, message in [
        ({"lengths": [1, -1, 2]}, "lengths: expected values from 0 to 4.* got -1 at index 1"),
        ({"lengths": [1, 2, 5]}, "lengths: expected values from 0 to 4.* got 5 at index 2"),
        ({"lengths": [1, 2**32 + 1, 2]}, "lengths: expected values from 0 to 4.* got 4294967297"),
        ({"lengths": [1, 2.5, 2]}, r"lengths: expected integers .* got 2\.5 at index 1"),
        ({"lengths": [1, 2]}, "lengths: expected 3, one for each sequence, got 2"),
        ({"state": (one, c)}, r"state's h: expected shape \(1, 3, 17\).* got \(1, 1, 17\)"),
        ({"state": h}, r"state: expected a pair \(h, c\), got one"),
        ({"state": (h, elsewhere)}, "state's c: expected an array on the .*, like x, got one on the"),
    ]:
        for call in (net, net.vjp):
            with pytest.raises((TypeError, ValueError), match=message):
                call(x, **arguments)
        assert_matches_reference(net, x, (h, c), [2, 4, 3])


def test_a_sequence_gives_the_same_alone_and_in_chunks_as_in_a_batch(backend):
    net = make("lstm", backend, num_layers=2)
    x = random_ragged(net, np.arange(40) % 9 + 1)
    y, (h, c) = net(x)
    for index in (3, 8, 39):
        start, state = net(x[index][:2])
        rest, state = net(x[index][2:], state)
        want = y[index], (h[:, index], c[:, index])
        assert_same_results((np.concatenate([start, rest]), state), want, FLOORS["float32"])


@pytest.mark.parametrize(("variant", "h"), [("gru", 0.231059), ("gru-reset-before", 0.380797)])
def test_the_two_gru_formulas(backend, variant, h):
    net = make(variant, backend, 1, 1)
    net.load_state_dict({key: 0 * value for key, value in net.state_dict().items()} | {"bias_hh_l0": [0, 0, 1]})
    if (backend, variant) == ("cudnn", "gru-reset-before"):
        with pytest.raises(ValueError, match="has no GRU with reset_after=False"):
            net(np.zeros((1, 1)))
    else:
        assert net(np.zeros((1, 1)))[0].item() == pytest.approx(h, abs=1e-6)


def test_a_state_among_the_denormals_stays_there(backend):
    y, _ = make("gru-no-bias", backend)(np.zeros((200, 1, 5)), normal(1, 1, 17) * 1e-39)
    assert np.abs(y).max() < np.finfo(np.float32).tiny


def test_the_process_is_left_as_it_was(backend):
    torch, net = cuda_torch(), make("lstm", backend, tf32=True)
    x = moved(normal(4, 3, 5), "torch")

    def settings():
        tf32 = torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32
        return sys.float_info.min / 2, torch.cuda.current_stream(), tf32, torch.cuda.get_rng_state().tolist()

    before = settings()
    (y, _), backward = net.vjp(x)
    backward(y)
    with pytest.raises(ValueError, match="dy: expected shape"):
        backward(x)
    assert settings() == before


def test_memory_levels_off_over_calls_layers_and_threads(backend):
    random, net = np.random.default_rng(0), make("gru", backend)
    rows = rk.cuda.asarray(normal(400, 5))

    def call(net):
        lengths = random.integers(0, 8, random.integers(1, 50))
        return net(rk.Ragged.from_lengths(rows[: lengths.sum()], lengths))

    def in_use_after(rounds):
        for _ in range(rounds):
            for _ in range(5):
                call(net)
            thread = threading.Thread(target=call, args=[net.to()])
            thread.start()
            thread.join()
        return leakcheck.memory_in_use(on_gpu=False)[0] / 2**20, rk.cuda.live_handles()

    (host_before, handles_before), (host_after, handles_after) = in_use_after(300), in_use_after(1000)
    assert host_after - host_before < 8, "MiB"
    assert handles_after == handles_before


@pytest.mark.parametrize("library", DEVICE_LIBRARIES)
def test_an_impossible_output_is_a_memory_error_and_the_layer_survives(backend, library):
    net = make("rnn", backend, 1, 2048)
    x = moved(np.zeros((2**13, 2**13, 1), np.float32), library)  # y would take 512 GiB
    with pytest.raises(MemoryError):
        net(x)
    assert_matches_reference(net, x[:2][0][:3])


@pytest.mark.parametrize("trains", [False, True])
def test_memory_running_out_at_any_point_is_a_memory_error_and_the_layer_survives(backend, trains):
    torch, net = cuda_torch(), make("lstm", backend, num_layers=2)
    x, total = moved(normal(20, 8000, 5), "torch"), torch.cuda.mem_get_info()[1]

    def run():
        if not trains:
            return host(net(x)[0])
        (y, _), backward = net.vjp(x)
        return host(backward(y).x)

    want, failures = [run() for _ in range(3)][-1], []  # by then a repeated call takes its shorter way
    try:
        for limit in itertools.count(0, 8 << 20):
            torch.cuda.empty_cache()
            torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + limit) / total)
            try:
                got = run()
                break
            except MemoryError as error:
                failures.append(isinstance(error, torch.OutOfMemoryError))  # which PyTorch's users catch
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert len(failures) > 1
    assert all(failures)
    assert_close(got, want, 0)
