import numpy as np
import pytest

import rnnkit as rk
from tests.agreement import assert_close, assert_result_matches, assert_same_results
from tests.gpu.support import cuda_torch, moved, needs_gpu
from tests.variants import make, normal, random_ragged, random_state

pytestmark = needs_gpu
each_library = pytest.mark.parametrize("library", ["torch", "cupy"])

X = rk.Ragged(normal(16, 3, dtype="float64"), [[0, 2, 3, 3, 6], [0, 2, 2, 7, 10, 15, 16]])


def decay(x, h):
    h = 0.5 * h + x
    return h * x, h


def nested(sentences, h):
    return rk.scan(decay, sentences, h)


@each_library
@pytest.mark.parametrize(("step", "level", "sequences"), [(decay, 1, 6), (nested, 0, 4)])
def test_equals_numpy(step, level, sequences, library):
    state = normal(sequences, 3, seed=2, dtype="float64")
    x = moved(X, library)
    y, final = rk.scan(step, x, moved(state, library), True, level)
    assert y.data.device == final.device == x.data.device
    assert_same_results((y, final), rk.scan(step, X, state, True, level), 1e-12)


@each_library
@pytest.mark.parametrize("with_state", [False, True])
def test_a_layers_step_gives_the_layer(with_state, library):
    net = make("lstm", num_layers=2, device="cuda")
    x, state = random_ragged(net, [2, 0, 5, 3]), random_state(net, 4) if with_state else None
    assert_result_matches(rk.scan(net.step, moved(x, library), moved(state, library), state_axis=1), net, x, state)


def test_gradients_equal_the_cpus():
    torch = cuda_torch()

    def gradients(device):
        data, state = (torch.tensor(a, device=device, requires_grad=True) for a in (X.data, np.ones((4, 3))))
        y, final = rk.scan(nested, X.with_data(data), state, level=0)
        return torch.autograd.grad(y.data.sum() + final.square().sum(), [data, state])

    for got, want in zip(gradients("cuda"), gradients("cpu"), strict=True):
        assert_close(got, want, 1e-12)


def test_a_device_array_is_pointed_to_a_library_with_arithmetic():
    with pytest.raises(TypeError, match="got DeviceArray; cupy"):
        rk.scan(decay, moved(X, "rnnkit"))
