"""rnnkit as a guest in a process: threads, fork, and state that belongs to others."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import rnnkit as rk
from tests.agreement import FLOORS, assert_matches_reference, assert_same_results, errors
from tests.processes import python, run_script
from tests.variants import make, normal, random_ragged

# A call that is worth several threads, and the check of its result.
THREADED = """
    import os
    import rnnkit as rk
    from tests.agreement import assert_matches_reference
    from tests.variants import make, normal

    def check():
        for backend in ("fused", "blas"):
            for batch in (1, 24):
                net, x = make("lstm", 64, 256, num_layers=2, backend=backend), normal(30, batch, 64)
                assert_matches_reference(net, x)
        return net.plan(x).threads
"""


def test_import_starts_no_thread_and_loads_no_other_library(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS")
    run_script("""
    import os, sys
    import numpy
    threads, environment, modules = os.listdir("/proc/self/task"), dict(os.environ), set(sys.modules)
    import rnnkit
    assert os.listdir("/proc/self/task") == threads
    assert dict(os.environ) == environment
    loaded = {name.partition(".")[0] for name in sys.modules.keys() - modules}
    assert not loaded & {"torch", "cupy", "cuda", "scipy", "scipy_openblas32"}, loaded
    assert "libcuda" not in open("/proc/self/maps").read()
    """)


def test_openblas_stays_private_and_leaves_no_workers(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS")
    run_script("""
    import ctypes, os
    import numpy as np
    threads, environment = len(os.listdir("/proc/self/task")), dict(os.environ)
    import rnnkit as rk
    rk.set_num_threads(1)
    rk.LSTM(256, 256, backend="blas")(np.ones((4, 64, 256)))
    assert len(os.listdir("/proc/self/task")) == threads
    assert dict(os.environ) == environment
    assert not hasattr(ctypes.CDLL(None), "scipy_sgemm_")  # SciPy would bind to it
    """)


def test_denormals_work_again_after_a_call_on_every_thread(backend, set_threads):
    set_threads(2)
    net, x = make("lstm", 64, 128, backend=backend), normal(50, 32, 64)
    assert net.plan(x).threads == 2
    net(x), net.step(x[0])
    with pytest.raises(ValueError, match="lengths"):
        net(x, lengths=[1])
    assert sys.float_info.min / 2 > 0
    halves = torch.full((2**20,), torch.finfo().tiny) / 2  # PyTorch does this on the same OpenMP workers
    assert halves.numpy().view(np.int32).all()


def test_the_thread_count_is_rnnkits_own(set_threads):
    theirs = torch.get_num_threads()
    set_threads(theirs + 1)
    make("lstm", 64, 128)(normal(50, 32, 64))
    assert (rk.get_num_threads(), torch.get_num_threads()) == (theirs + 1, theirs)


@pytest.mark.parametrize("callers", [8, 64])
def test_many_callers_of_one_fresh_layer_get_what_they_would_alone(callers, backend):
    net = make("lstm", 32, 96, num_layers=2, backend=backend)
    inputs = [random_ragged(net, [40, 1 + i, 7] * (1 + i % 4), seed=i) for i in range(callers)]
    together = threading.Barrier(callers)

    def call(x):
        together.wait()
        return net(x), net.step(x[0])

    with ThreadPoolExecutor(callers) as pool:
        results = list(pool.map(call, inputs))
    for x, (whole, step) in zip(inputs, results, strict=True):
        assert_same_results(whole, net(x), FLOORS["float32"])
        assert_same_results(step, net.step(x[0]), FLOORS["float32"])


def test_a_call_sees_the_old_weights_or_the_new_while_they_are_loaded_and_closed(backend):
    net, x = make("gru", 16, 64, num_layers=2, backend=backend), normal(40, 4, 16)
    versions = [make("gru", 16, 64, num_layers=2, seed=seed) for seed in (0, 1)]
    wanted = [version(x)[0] for version in versions]
    with ThreadPoolExecutor(2) as pool:
        calls = []
        for i in range(100):
            calls.append(pool.submit(net, x))
            net.load_state_dict(versions[i % 2].state_dict())
            net.close()
    for call in calls:
        assert min(errors(call.result()[0], y).max() for y in wanted) <= FLOORS["float32"]


def test_other_threads_run_during_a_call(backend):
    """With so long a switch interval, the other thread gets the GIL only if the call gives it up."""
    net, x = make("lstm", 64, 256, backend=backend), normal(200, 16, 64)
    net(x)
    calling, seen = threading.Event(), []
    other = threading.Thread(target=lambda: seen.append(calling.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        other.start()
        calling.set()
        for _ in range(50):
            if not seen:
                net(x)
        assert seen
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_parent_and_child_both_run_threaded_after_a_fork():
    code = """
    import signal
    rk.set_num_threads(2)
    assert check() == 2
    child = os.fork()
    signal.alarm(60)  # so that a child that hangs does not outlive the test
    assert check() == 2
    if not child:
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    """
    run_script(THREADED + code)


def test_the_default_obeys_affinity():
    confine = "    import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert run_script(confine + THREADED + "    print(rk.get_num_threads(), check())") == "1 1\n"


def test_the_default_obeys_omp_num_threads():
    assert run_script(THREADED + "    print(rk.get_num_threads(), check())", OMP_NUM_THREADS="1") == "1 1\n"


def test_fewer_threads_granted_than_asked_for():
    run_script(THREADED + "    rk.set_num_threads(4); check()", OMP_THREAD_LIMIT="1")


def test_far_more_threads_than_cores(backend, set_threads):
    set_threads(64)
    net = make("lstm", 64, 256, bidirectional=True, backend=backend)
    assert_matches_reference(net, normal(20, 1, 64))
    assert_matches_reference(net, normal(10, 40, 64))


def test_the_module_reports_what_it_found():
    process = python("-m", "rnnkit", RNNKIT_ISA="baseline", OMP_NUM_THREADS="1")
    assert process.returncode == 0, process.stderr
    for fact in (rk.__version__, "baseline", "threads", "openblas", "gpu"):
        assert fact in process.stdout.lower()
