"""What `vjp` and its `backward` promise on the GPU beyond the numbers: libraries, independence, streams and graphs."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rnnkit as rk
from tests.agreement import FLOORS, assert_close, host, named, parts
from tests.derivatives import assert_same_gradients, cotangents, flat, gradients_of, pull
from tests.gpu.support import BACKENDS, LIBRARIES, assert_gradients_match, cuda_torch, make, moved, needs_gpu, stacked
from tests.variants import STANDARD_VARIANTS, normal, random_resets, random_state

pytestmark = needs_gpu
each_backend = pytest.mark.parametrize("backend", BACKENDS)
LENGTHS = [3, 0, 5, 1, 4]


@each_backend
@pytest.mark.parametrize("library", LIBRARIES)
def test_gradients_come_in_the_library_of_x(backend, library):
    net = stacked("lstm", backend)
    for x, state in (normal(4, 3, 5), random_state(net, 3)), (normal(4, 5), random_state(net)):
        want = gradients_of(net, x, state)
        result, backward = net.vjp(*moved((x, state), library))
        gradients = pull(backward, {name: moved(array, library) for name, array in cotangents(result).items()})
        assert {type(each) for each in (gradients.x, *gradients.state, *gradients.params.values())} == {type(result[0])}
        assert_same_gradients(flat(gradients), want)


@pytest.mark.parametrize("variant", STANDARD_VARIANTS)
def test_pytorch_agrees(variant):
    from benchmarks.twins import torch_module

    torch, net, x = pytest.importorskip("torch"), stacked(variant, "auto"), normal(6, 4, 5)
    module, given = torch_module(net).double(), torch.tensor(x, dtype=torch.float64, requires_grad=True)
    (y, _), backward = net.vjp(x)
    dy = normal(*y.shape)
    want = torch.autograd.grad(module(given)[0], [given, *module.parameters()], torch.from_numpy(dy).double())
    got = flat(backward(dy, wrt=("x", "params")))
    assert_same_gradients(got, dict(zip(got, want, strict=True)), FLOORS["float32"])


@each_backend
def test_gradients_of_any_strides_and_dtype(backend):
    torch, net = cuda_torch(), stacked("gru", backend)
    (y, _), backward = net.vjp(moved(normal(4, 3, 5), "torch"))
    dy = moved(normal(*y.shape), "torch")
    for changed in dy.double(), dy.transpose(0, 2).contiguous().transpose(0, 2), host(dy):
        assert_same_gradients(flat(backward(changed)), flat(backward(dy)))
    assert_same_gradients(flat(backward(dy.new_ones(()).expand_as(y))), flat(backward(torch.ones_like(y))))


@each_backend
def test_nothing_done_afterwards_changes_the_gradients(backend):
    net = stacked("lstm-projected", backend, dropout=0.3)
    extras = () if backend == "cudnn" else (random_resets(5, 5), np.array(LENGTHS))
    x, state, *extras = moved((normal(5, 5, 5), random_state(net, 5), *extras), "torch")
    want = gradients_of(net, x, state, *reversed(extras), seed=1)
    result, backward = net.vjp(x, state, *reversed(extras), seed=1)
    given = {name: moved(np.float32(array), "torch") for name, array in cotangents(result).items()}
    kept = {name: host(array).copy() for name, array in given.items()}
    for array in (x, *state, *extras, result[0], *result[1]):
        array.fill_(1)
    net.load_state_dict(stacked("lstm-projected", backend, seed=9).state_dict())
    _, other = net.vjp(x)
    assert_same_gradients(flat(pull(backward, given)), want)
    other(given["y"])
    net.close()
    del net
    assert_same_gradients(flat(pull(backward, given)), want)
    assert_same_gradients(given, kept)


@each_backend
def test_a_backward_releases_what_it_held(backend):
    gc.collect()
    before, net = rk.cuda.live_handles(), stacked("lstm", backend, dropout=0.5)
    result, backward = net.vjp(normal(4, 3, 5))
    net.close()
    pull(backward, cotangents(result))
    assert rk.cuda.live_handles() - before
    del backward
    assert not rk.cuda.live_handles() - before


@each_backend
def test_threads_may_share_a_layer_and_a_backward(backend):
    net, inputs = stacked("lstm", backend), [normal(5, size, 5) for size in (2, 9)]
    wanted = [gradients_of(net, x) for x in inputs]
    result, backward = net.vjp(inputs[0])

    def run(index):
        return gradients_of(net, inputs[index % 2]) if index % 4 else flat(pull(backward, cotangents(result)))

    with ThreadPoolExecutor(8) as pool:
        for index, got in enumerate(pool.map(run, range(16))):
            assert_same_gradients(got, wanted[index % 2])


@each_backend
def test_the_tape_outlives_a_backward_on_another_stream(backend):
    torch, net = cuda_torch(), stacked("lstm", backend)
    x, dy = moved((normal(20, 9, 5), normal(20, 9, 34)), "torch")
    want, side = flat(net.vjp(x)[1](dy)), torch.cuda.Stream()
    _, backward = net.vjp(x)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(20_000_000)
        got = backward(dy)
    del backward
    net.vjp(-x)
    torch.cuda.synchronize()
    assert_same_gradients(flat(got), want)


@each_backend
def test_both_passes_can_be_captured_in_a_graph(backend):
    torch, net = cuda_torch(), stacked("lstm", backend)
    x, dy = moved((normal(5, 5, 5), normal(5, 5, 34)), "torch")
    want, graph = flat(net.vjp(2 * x, None, LENGTHS)[1](dy)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = net.vjp(x, None, LENGTHS)[1](dy)
    x *= 2
    graph.replay()
    assert_same_gradients(flat(got), want)


@each_backend
def test_training_gives_the_results_of_a_call(backend):
    net, x = stacked("lstm", backend), normal(6, 5, 5)
    got, want = named(net.vjp(x, None, LENGTHS)[0]), named(net(x, None, LENGTHS))
    for name in want:
        assert_close(got[name], want[name], FLOORS["float32"], name)


def test_cudnn_names_its_limit_of_steps():
    with pytest.raises(ValueError, match="'cudnn' trains on at most 65535 steps"):
        make("rnn", "cudnn").vjp(np.zeros((65536, 1, 5)))


@pytest.mark.parametrize(("hidden", "backend"), [(17, "fused"), (150, "blas")])
def test_auto_trains_float64(hidden, backend):
    net, x = stacked("lstm", "auto", hidden_size=hidden, dtype="float64"), normal(6, 5, 5)
    assert net.plan(x).backend == backend
    assert_gradients_match(net, x, random_state(net, 5), LENGTHS)


def test_a_cpu_layer_refuses_gradients_on_the_gpu():
    (y, state), backward = stacked("lstm", "auto").to("cpu").vjp(normal(4, 3, 5))
    with pytest.raises(ValueError, match="dstate's dc: expected a host array, as the layer is on the CPU"):
        backward(y, (None, moved(parts(state)[1], "rnnkit")))
