"""The fused backend's layers side by side, on streams of their own."""

import pytest

import rnnkit as rk
from rnnkit.cuda.fused import wavefront
from tests.agreement import assert_matches_reference, assert_result_matches, assert_same_results
from tests.gpu.support import cuda_torch, make, moved, needs_gpu
from tests.gpu.tiers import TEAMS, force
from tests.variants import EQUATIONS, normal, random_resets, random_state

pytestmark = needs_gpu


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(wavefront, "_LEAST_GAIN", 0)


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize(
    ("variant", "dtype"), [*((each, "float32") for each in EQUATIONS), ("lstm", "float16"), ("gru", "bfloat16")]
)
def test_every_cell_with_a_state_resets_and_cells(variant, dtype):
    net = make(variant, "fused", num_layers=3, dtype=dtype)
    for steps, size in [(9, 1), (37, 3), (64, 70)]:
        x, resets = normal(steps, size, 5), random_resets(steps, size, rate=0.05)
        assert "side by side" in net.plan(x).detail
        assert_matches_reference(net, x)
        assert_matches_reference(net, x, random_state(net, size), None, resets, variant.startswith("lstm"))
    assert_matches_reference(net.to(batch_first=True), normal(1, 37, 5), resets=random_resets(1, 37))


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("team", [team for team in TEAMS if team.slots == 1], ids=str)
def test_every_tier_on_a_side_stream_and_in_a_graph(team, monkeypatch):
    force(monkeypatch, team)
    torch, net = cuda_torch(), make("lstm", "fused", 5, 37, num_layers=3)
    x, other = moved((normal(50, 20, 5), normal(50, 20, 5, seed=2)), "torch")
    want, stream, graph = assert_matches_reference(net, x), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)  # so that work which did not wait would come too early
        for y in [net(x + 0)[0].clone() for _ in range(20)]:
            assert torch.equal(y, want[0])
    with torch.cuda.graph(graph):
        replayed = net(x)
    x.copy_(other)
    graph.replay()
    assert_same_results(replayed, net(other))


@pytest.mark.usefixtures("always")
def test_a_module_with_products_large_enough_to_be_split():
    torch, net = cuda_torch(), make("lstm", "fused", 200, 256, num_layers=2)
    from benchmarks.gpu_peers import torch_module

    x = moved(normal(100, 64, 200), "torch")
    with torch.no_grad():
        assert_result_matches(torch_module(net, torch.float32, accelerated=True)(x), net, x)


def test_only_long_forward_sequences_of_one_length_are_worth_it():
    net, long = make("lstm", "fused", 5, 128, num_layers=2), normal(2000, 2, 5)
    assert "side by side" in net.plan(long).detail
    others = net.plan(long[:20]), net.plan(long, lengths=[9, 2000]), net.to(reverse=True).plan(long)
    assert not any("side by side" in plan.detail for plan in others)
    assert_matches_reference(net, rk.cuda.asarray(long))
