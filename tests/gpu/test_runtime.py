"""The parts of the GPU runtime that need no GPU, and what a user without one is told."""

import copy
import sys

import numpy as np
import pytest

import rnnkit as rk
from rnnkit._native import dlpack
from rnnkit.cuda.copies import View
from rnnkit.cuda.owner import Owner
from tests.gpu.support import needs_library
from tests.processes import run_script

ATTEMPT = """
import rnnkit as rk
from rnnkit.cuda.report import library_lines
print(rk.cuda.is_available())
for attempt in (lambda: rk.GRU(1, 4, device="cuda")([[1.0]]), lambda: rk.cuda.asarray([1.0])):
    try:
        attempt()
    except rk.cuda.UnavailableError as error:
        print(error)
print(*library_lines())
"""


def test_importing_loads_no_gpu_library_and_starts_no_thread():
    code = """
        import os, sys, numpy
        threads = len(os.listdir("/proc/self/task"))
        import rnnkit as rk
        rk.LSTM(2, 3, device="cuda").close()
        print(rk.cuda.live_handles(), len(os.listdir("/proc/self/task")) - threads)
        print({"cuda.bindings", "torch", "cupy"} & sys.modules.keys(), "libcu" in open("/proc/self/maps").read())
    """
    assert run_script(code) == "Counter() 0\nset() False\n"


def test_without_the_extras_the_error_names_them():
    available, *messages = run_script("import sys; sys.modules['cuda'] = None" + ATTEMPT).splitlines()
    assert available == "False"
    assert ["install rnnkit[cu12] or rnnkit[cu13]" in message for message in messages] == [True] * 3


@needs_library("cudnn")
def test_without_a_gpu_the_error_says_so():
    available, *messages = run_script(ATTEMPT, CUDA_VISIBLE_DEVICES="").splitlines()
    assert available == "False"
    assert ["no NVIDIA driver" in each or "no usable NVIDIA GPU" in each for each in messages] == [True] * 3


def test_without_cudnn_the_error_names_the_extras(monkeypatch):
    pathfinder = pytest.importorskip("cuda.pathfinder")

    def missing(name):
        raise pathfinder.DynamicLibNotFoundError(name)

    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", missing)
    with pytest.raises(rk.cuda.UnavailableError, match=r"the cudnn library could not be loaded; install rnnkit\[cu12"):
        rk.cuda.libraries.load.__wrapped__("cudnn")


def test_an_owner_destroys_once_and_before_what_it_needs():
    destroyed = []
    inner = Owner("test", 1, destroyed.append)
    outer = Owner("test", 2, destroyed.append, needs=inner)
    del inner
    assert (rk.cuda.live_handles()["test"], destroyed) == (2, [])
    with pytest.raises(TypeError, match="one owner"):
        copy.copy(outer)
    outer.close()
    outer.close()
    del outer
    assert (rk.cuda.live_handles()["test"], destroyed) == (0, [2, 1])


@pytest.mark.parametrize("versioned", [False, True])
def test_a_capsule_holds_its_owner_until_it_goes(versioned):
    owner = object()
    references = sys.getrefcount(owner)
    capsule = dlpack.export(owner, 4096, (2, 3, 5), 4, 16, 0, versioned)
    assert dlpack.describe(capsule) == (4096, (2, 3, 5), (15, 5, 1), 4, 16)
    assert sys.getrefcount(owner) == references + 1
    del capsule
    assert sys.getrefcount(owner) == references


def test_views_of_numpys_capsules_reach_the_same_elements():
    whole = np.arange(120).reshape(2, 3, 4, 5)
    for array in (whole, whole[:1], whole[:, 1:2], whole[..., ::2], whole.T, whole[::-1, :, 1:], whole[:1, :1, :1, :1]):
        pointer, shape, strides, *_ = dlpack.describe(array.__dlpack__())
        view = View(pointer, shape, strides, "int64")
        offsets = sum(np.ix_(*(np.arange(length) * stride for length, stride in view.runs())))
        assert np.array_equal(offsets.ravel() + (pointer - whole.ctypes.data) // 8, array.ravel())
        assert view.dense == array.flags.c_contiguous
