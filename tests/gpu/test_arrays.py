"""DeviceArray, and the exchange of arrays with other libraries."""

import gc
import pickle

import numpy as np
import pytest

import rnnkit as rk
from rnnkit.cuda.queue import queue_for
from tests import reference
from tests.agreement import assert_matches_reference, assert_same_results, host
from tests.gpu.support import BACKENDS, DEVICE_LIBRARIES, cuda_torch, make, moved, needs_gpu
from tests.processes import run_script
from tests.variants import normal, random_state

pytestmark = needs_gpu


class Exporter:
    """An array of a library that rnnkit knows only through DLPack."""

    def __init__(self, array):
        self.shape, self.ndim, self.dtype = array.shape, array.ndim, array.dtype
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (4, 3, 2)], ids=str)
def test_round_trip(dtype, shape):
    array = np.asarray(np.abs(normal(*shape) * 9), dtype).T
    on_device = rk.cuda.asarray(array)
    assert (on_device.shape, on_device.dtype, on_device.nbytes) == (array.shape, array.dtype, array.nbytes)
    assert rk.cuda.asarray(on_device) is on_device
    np.testing.assert_array_equal(np.asarray(on_device), array, strict=True)
    np.testing.assert_array_equal(np.asarray(pickle.loads(pickle.dumps(on_device))), array, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_host_and_device_round_alike(dtype):
    values = np.concatenate([normal(1000), np.float32([0, np.inf, -np.inf, np.nan, 1 + 2**-8, 1 + 3 * 2**-8])])
    for source in (values, rk.cuda.asarray(values)):
        np.testing.assert_array_equal(np.asarray(rk.cuda.asarray(source, dtype)), reference.rounded(values, dtype))


def test_rows_can_be_sliced_and_joined():
    array = normal(6, 3)
    on_device = rk.cuda.asarray(array)
    for index in (2, -1, None, slice(1, 4), slice(4, 2), slice(-2, 99)):
        np.testing.assert_array_equal(np.asarray(on_device[index]), array[index], strict=True)
    joined = np.concatenate([on_device[4:], rk.cuda.asarray(array.astype("float64"))])
    assert isinstance(joined, rk.cuda.DeviceArray)
    np.testing.assert_array_equal(np.asarray(joined), np.concatenate([array[4:], array.astype("float64")]), strict=True)
    ragged = rk.Ragged.from_sequences([on_device[3:], on_device[:2]])
    assert np.array_equal(ragged[1], array[:2])
    with pytest.raises(IndexError, match="index: expected one of 6 rows, got 6"):
        on_device[6]
    with pytest.raises(TypeError, match="index: expected an integer or consecutive rows"):
        on_device[::2]
    with pytest.raises(ValueError, match="arrays: expected rows like"):
        np.concatenate([on_device, on_device[0]])


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_other_libraries_take_a_device_array_in_place_and_keep_it_alive(library):
    module = cuda_torch() if library == "torch" else pytest.importorskip("cupy")
    gc.collect()
    before, array = rk.cuda.live_handles(), normal(4, 3)
    on_device = rk.cuda.asarray(array)[1:]
    taken = module.from_dlpack(on_device)
    assert (taken.data_ptr() if library == "torch" else taken.data.ptr) == on_device.view.pointer
    on_device.__dlpack__()  # a capsule that nobody takes
    del on_device
    assert rk.cuda.live_handles() - before == {"memory": 1}
    np.testing.assert_array_equal(host(taken), array[1:])
    del taken
    assert rk.cuda.live_handles() == before


@pytest.mark.parametrize("library", DEVICE_LIBRARIES)
def test_ordinary_arrays_are_read_in_place(library):
    x = moved(normal(4, 2, 5), library)
    pointer = {"rnnkit": lambda: x.view.pointer, "torch": lambda: x.data_ptr(), "cupy": lambda: x.data.ptr}[library]()
    with queue_for(x) as queue:
        assert queue.read("x", x, "float32") == queue.read("x", Exporter(x), "float32") == pointer


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("library", ["numpy", "torch", "cupy"])
def test_any_strides_and_dtype_give_the_dense_result(backend, library):
    net, whole = make("gru", backend), np.rint(normal(8, 6, 10) * 3)
    state = moved(random_state(net, 6), library)[:, ::2]
    for dtype in ("float32", "float64", "float16", "int32", "bool"):
        array = moved(whole.astype(dtype), library)
        views = [array[::2, ::2, ::2], array[:3, :, 5:].swapaxes(0, 1), array.reshape(-1)[1:31].reshape(2, 3, 5)]
        if library == "torch":
            views.append(array[:1, :3, :5].expand(4, 3, 5))
        else:
            views += [array[::-1, :3, :5], np.broadcast_to(array[:1, :3, :5], (4, 3, 5))]
        for view in views:
            assert_same_results(net(view, state), net(host(view).astype("float32"), host(state).copy()))
        np.testing.assert_array_equal(host(array), whole.astype(dtype))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("x_library", DEVICE_LIBRARIES)
@pytest.mark.parametrize("state_library", DEVICE_LIBRARIES)
def test_libraries_can_be_mixed(backend, x_library, state_library):
    net = make("lstm", backend, dtype="float16")
    x, state = moved(normal(4, 2, 5), x_library), moved(random_state(net, 2), state_library)
    want = assert_matches_reference(net, x, state)
    foreign = net(Exporter(x), state)
    assert isinstance(foreign[0], rk.cuda.DeviceArray)
    assert_same_results(foreign, want)
    assert_same_results((rk.cuda.asarray(want[0]), want[1]), want)


@pytest.mark.parametrize("library", ["torch", "torch-cpu"])
def test_bfloat16_tensors_come_back_as_bfloat16(library):
    assert_matches_reference(make("lstm", "auto", dtype="bfloat16"), moved(normal(4, 2, 5), library).bfloat16())


def test_results_and_scratch_come_from_torchs_allocator():
    torch, net = cuda_torch(), make("lstm", "auto")
    x = moved(normal(4, 2, 5), "torch")
    net(x, lengths=[4, 2])
    handles, allocated = rk.cuda.live_handles(), torch.cuda.memory_allocated()
    result = net(x, lengths=[4, 2])
    assert torch.cuda.memory_allocated() > allocated
    assert not rk.cuda.live_handles() - handles
    del result
    assert torch.cuda.memory_allocated() <= allocated


def test_running_out_of_memory_leaves_the_gpu_usable():
    one = rk.Ragged(rk.cuda.asarray(normal(1, 1024)), [0, 1])
    with pytest.raises(MemoryError):
        rk.pad(one, length=2**30)
    assert np.array_equal(rk.pad(one)[0], one.data)


def test_numpy_alone_is_enough_and_a_forked_child_is_told_why_it_fails():
    code = """
        import os, sys, warnings, numpy as np, rnnkit as rk
        net, x = rk.GRU(3, 4, device="cuda"), np.ones((5, 3))
        kept = net(rk.cuda.asarray(x))
        print("torch" in sys.modules, "cupy" in sys.modules, flush=True)
        warnings.simplefilter("ignore")
        if os.fork() == 0:
            try:
                net(x)
            except RuntimeError as error:
                del net, kept
                print(error, flush=True)
            os._exit(0)
        os.wait()
        print(np.array_equal(net(x)[0], kept[0]))
    """
    imported, child, parent = run_script(code).splitlines()
    assert (imported, parent) == ("False False", "True")
    assert "CUDA does not survive fork" in child
