"""Large inputs, and memory that must not grow."""

import numpy as np
import pytest

import rnnkit as rk
from tests.agreement import FLOORS, assert_close, assert_matches_reference, assert_same_results, expected
from tests.processes import run_script
from tests.variants import make, normal, random_ragged

MEMORY = """
    import gc, re, threading
    import numpy as np
    import rnnkit as rk

    def mebibytes(field):
        with open("/proc/self/status") as status:
            return int(re.search(field + r":\\s*(\\d+)", status.read())[1]) / 1024
"""


def test_70000_steps(backend):
    """Resets every 100 steps let the reference run it as a batch."""
    net, x = make("lstm", 2, 4, bidirectional=True, backend=backend), normal(70_000, 2)
    y, _ = net(x, resets=np.arange(len(x)) % 100 == 0)
    assert_close(y, expected(net, rk.Ragged(x, np.arange(0, len(x) + 1, 100)))["y"], FLOORS["float32"])


def test_70000_sequences(backend):
    net, lengths = make("gru", 2, 4, backend=backend), np.arange(70_000) % 4
    x = random_ragged(net, lengths)
    y, _ = assert_matches_reference(net, x)
    np.testing.assert_array_equal(rk.unpad(net(rk.pad(x), lengths=lengths)[0], lengths).data, y.data)


def test_rows_beyond_element_2_to_the_31(backend, tmp_path):
    """x is a sparse file of 8 GiB, in which only the last sequence has steps."""
    batch, steps, width = 1025, 1024, 2048
    x = np.memmap(tmp_path / "x", np.float32, "w+", shape=(batch, steps, width))
    (tmp_path / "x").unlink()
    x[-1, :3] = last = normal(3, width)
    lengths = [0] * (batch - 1) + [3]
    net = make("gru", width, 2, batch_first=True, backend=backend)
    y, h = net(x, lengths=lengths)
    assert_same_results((y[-1, :3], h[:, -1]), net(last), FLOORS["float32"])
    np.testing.assert_array_equal(rk.unpad(x, lengths, batch_first=True).data, last)


def test_an_impossible_output_is_a_memory_error_and_the_layer_survives(backend):
    net = make("gru", backend=backend)
    with pytest.raises(MemoryError):
        net(np.broadcast_to(np.float32(0), (2**45, 1, 5)))
    assert_matches_reference(net, normal(3, 5))


@pytest.mark.parametrize(
    ("batch", "num_layers", "bidirectional"), [(1, 1, False), (16, 1, False), (1, 2, True), (16, 3, False)]
)
def test_scratch_does_not_grow_with_length(batch, num_layers, bidirectional, backend):
    code = f"""
    net = rk.LSTM(32, 32, {num_layers}, bidirectional={bidirectional}, backend={backend!r})
    x = np.ones((2**17 // {batch}, {batch}, 32), np.float32)
    net(x[: len(x) // 32])
    before = mebibytes("VmRSS")
    y, _ = net(x)
    print(mebibytes("VmHWM") - before - {num_layers} * y.nbytes / 2**20)
    """
    assert float(run_script(MEMORY + code)) < 4  # one direction's gates for all steps would take 64


def test_memory_levels_off_over_calls_layers_and_threads(backend):
    code = f"""
    random = np.random.default_rng(0)
    net = rk.LSTM(8, 24, 2, backend={backend!r})

    def work():
        for _ in range(2500):
            steps, batch = random.integers(1, 12, 2)
            x = np.ones((steps, batch, 8), np.float32)
            net.step(x[0], net(x, lengths=random.integers(0, steps + 1, batch))[1])
        for _ in range(500):
            thread = threading.Thread(target=rk.GRU(8, 48, backend={backend!r}), args=(x,))
            thread.start()
            thread.join()
        gc.collect()
        return mebibytes("VmRSS")

    print(-work() + work())
    """
    assert float(run_script(MEMORY + code)) < 1  # 400 bytes a call, or 2 KiB a layer
