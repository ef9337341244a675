"""What is particular to the cuDNN backend: its cache, its choice of algorithm, and what it refuses."""

import copy
import gc

import numpy as np
import pytest

import rnnkit as rk
from benchmarks import leakcheck
from rnnkit.cuda.cudnn import algorithms, api
from rnnkit.cuda.cudnn.descriptors import Algorithm, Descriptors, Rnn, Shape
from tests.agreement import assert_matches_reference, assert_same_results
from tests.gpu.support import DTYPES, SERVED, cuda_torch, make, needs_gpu, needs_library
from tests.processes import run_script
from tests.variants import VARIANTS, normal

needs_cudnn = needs_library("cudnn")


@pytest.fixture
def new_handles():
    """A function that counts the handles made since the test began."""
    gc.collect()
    rk.cuda.empty_cache()
    before = rk.cuda.live_handles()
    return lambda: rk.cuda.live_handles() - before


def descriptors(variant, shape, **options):
    rnn = Rnn.of(make(variant, "cudnn", **options)._config)
    return Descriptors(rnn, Algorithm.STANDARD, shape, api.create("dropout_descriptor"))


@needs_cudnn
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("variant", SERVED["cudnn"])
def test_cudnn_accepts_the_descriptors_and_they_go_with_their_owner(variant, dtype, new_handles):
    made = descriptors(variant, Shape.of(np.array([api.MAX_STEPS, 3, 1])), dtype=dtype, bidirectional=True)
    assert new_handles() == {"rnn_descriptor": 1, "dropout_descriptor": 1, "data_descriptor": 2, "tensor_descriptor": 2}
    del made
    assert not new_handles()


@needs_cudnn
def test_descriptors_that_cudnn_refuses_halfway_leave_nothing(new_handles):
    with pytest.raises(api.NotSupportedError, match="cudnnSetRNNDataDescriptor failed with CUDNN_STATUS_NOT_SUPP"):
        descriptors("gru", Shape(1, api.MAX_STEPS + 1))
    assert not new_handles()


@needs_cudnn
def test_a_failure_at_each_descriptor_call_leaves_nothing():
    assert "SetRNNDescriptor_v8" in leakcheck.check_failures(leakcheck.descriptor_job, seed=0)


@needs_cudnn
def test_the_leak_check_notices_a_descriptor_that_is_never_destroyed():
    def leaky_job(seed):
        return lambda: api.call("CreateRNNDescriptor", api.ctypes.byref(api.c_void_p())), lambda: None

    with pytest.raises(leakcheck.LeakError, match="1 objects were never destroyed"):
        leakcheck.check_failures(leaky_job, seed=0)


def test_an_unused_cache_can_be_closed_twice_but_not_copied():
    with rk.cuda.CudnnRNNCache(max_entries=2) as cache:
        cache.close()
    assert cache.stats() == {"entries": 0, "hits": 0, "misses": 0, "evictions": 0}
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(cache)
    with pytest.raises(ValueError, match="max_entries: expected at least 1, got 0"):
        rk.cuda.CudnnRNNCache(0)


@needs_gpu
def test_the_cache_keeps_the_most_recently_used_shapes(new_handles):
    net = make("gru", "cudnn")
    net.cudnn_cache.max_entries = 2
    for steps in (1, 2, 1, 3, 1, 2):
        net(normal(steps, 2, 5))
    assert net.cudnn_cache.stats() == {"entries": 2, "hits": 2, "misses": 4, "evictions": 2}
    assert len(net.cudnn_cache) == 2
    per_layer = {"cudnn_handle": 1, "dropout_descriptor": 1, "memory": 1}
    assert new_handles() == per_layer | {"rnn_descriptor": 2, "data_descriptor": 4, "tensor_descriptor": 4}


@needs_gpu
def test_every_way_to_release_leaves_nothing(new_handles):
    x = normal(3, 2, 5)
    with make("lstm", "cudnn") as net:
        want = net(x)
    assert not new_handles()
    with net.cudnn_cache:
        assert_same_results(net(x), want)
    assert not new_handles()
    net(x)
    assert new_handles()
    del net
    assert not new_handles()


@needs_gpu
def test_layers_that_come_and_go_share_one_handle(new_handles):
    interposer = leakcheck.Interposer()
    with interposer.installed():
        for _ in range(3):
            make("gru", "cudnn")(normal(3, 5))
        rk.cuda.empty_cache()
    assert [call for call in interposer.calls if call in ("Create", "Destroy")] == ["Create", "Destroy"]
    assert not new_handles()


@needs_gpu
def test_closing_the_cache_also_releases_a_repeated_step(new_handles):
    net, x = make("gru", "cudnn"), cuda_torch().ones(2, 5, device="cuda")
    _, state = net.step(x)
    want = [net.step(x, state) for _ in range(3)][-1]
    net.cudnn_cache.close()
    assert not new_handles()
    assert_same_results(net.step(x, state), want)


@needs_gpu
def test_a_failure_at_each_cudnn_call_leaves_nothing():
    assert {"Create", "RNNForward", "Destroy"} < set(leakcheck.check_failures(leakcheck.layer_job, seed=2))


@needs_gpu
@pytest.mark.parametrize("variant", sorted(VARIANTS.keys() - SERVED["cudnn"]))
def test_a_variant_that_cudnn_lacks_is_refused_with_the_reason(variant):
    with pytest.raises(ValueError, match=r"backend: expected one that can serve .* but 'cudnn' (has no|cannot)"):
        make(variant, "cudnn")(normal(3, 5))


@needs_gpu
def test_a_call_that_cudnn_lacks_is_refused_with_the_reason():
    net, x = make("lstm", "cudnn"), normal(3, 5)
    with pytest.raises(ValueError, match="'cudnn' has no resets"):
        net(x, resets=[0, 1, 0])
    with pytest.raises(ValueError, match="'cudnn' returns no cells"):
        net.plan(x, return_cells=True)
    with pytest.raises(ValueError, match="'cudnn' takes the same activations in both directions"):
        make("rnn", "cudnn", bidirectional=True, activation=["tanh", "relu"])(x)
    assert_matches_reference(net, x)


@needs_gpu
def test_the_plan_names_the_algorithm():
    net, x = make("lstm", "cudnn", 64, 256, dtype="float16"), normal(200, 2, 64)
    assert net.plan(x).kernel == net.to(dtype="float32", tf32=True).plan(x).kernel == "PERSIST_STATIC"
    assert net.plan(x, lengths=[200, 100]).kernel == net.to(dtype="float32").plan(x).kernel == "STANDARD"


@needs_gpu
@pytest.mark.parametrize("algorithm", [Algorithm.PERSIST_STATIC, Algorithm.PERSIST_STATIC_SMALL_H])
def test_an_algorithm_that_cudnn_refuses_gives_way_to_the_standard_one(algorithm, monkeypatch):
    monkeypatch.setattr(algorithms, "candidates", lambda *_: [algorithm, Algorithm.STANDARD])
    net, x = make("lstm", "cudnn", 8, 2048, dtype="float16"), normal(3, 1, 8)
    assert_matches_reference(net, x)
    assert net.plan(x).kernel == "STANDARD"


@needs_gpu
@pytest.mark.parametrize("first", ["rnnkit", "torch"])
def test_one_cudnn_serves_rnnkit_and_torch_in_either_order(first):
    cuda_torch()
    uses = {
        "rnnkit": "import rnnkit as rk; rk.GRU(1, 4, device='cuda', backend='cudnn')([[1.0]])",
        "torch": "import torch; torch.nn.GRU(1, 4).cuda()(torch.ones(1, 1).cuda())",
    }
    count = "print(len({line.split()[-1] for line in open('/proc/self/maps') if 'libcudnn.so' in line}))"
    assert run_script("\n".join([uses.pop(first), *uses.values(), count])) == "1\n"
