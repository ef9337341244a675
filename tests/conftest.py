import pytest

import rnnkit as rk
from rnnkit.cpu.isa import NAMES, supported


@pytest.fixture(params=NAMES)
def isa(request, monkeypatch):
    """Forces each instruction set in turn on the layers that the test makes."""
    if request.param not in supported():
        pytest.skip(f"this CPU has no {request.param}")
    monkeypatch.setenv("RNNKIT_ISA", request.param)
    return request.param


@pytest.fixture(params=["fused", "blas"])
def backend(request):
    return request.param


@pytest.fixture
def set_threads():
    """rk.set_num_threads, undone after the test."""
    before = rk.get_num_threads()
    yield rk.set_num_threads
    rk.set_num_threads(before)
