"""The fused kernel in each of its tiers, and "auto"'s use of it."""

import itertools
import shutil
import subprocess
import sys

import numpy as np
import pytest

from rnnkit.cuda import compiler
from rnnkit.cuda.fused import planner, teams
from rnnkit.cuda.fused.layout import Limits, Team
from tests.agreement import assert_matches_reference, assert_same_results
from tests.gpu.support import DTYPES, assert_gradients_match, cuda_torch, make, moved, needs_gpu
from tests.gpu.tiers import TEAMS, TIERS, check_many_tiles, force
from tests.processes import ROOT, run_script
from tests.variants import EQUATIONS, normal, random_ragged, random_state

pytestmark = needs_gpu


@pytest.mark.parametrize("team", TIERS, ids=str)
@pytest.mark.parametrize(
    ("variant", "dtype"),
    [*((each, "float32") for each in EQUATIONS), *zip(EQUATIONS, itertools.cycle(("float16", "bfloat16")))],
)
def test_every_tier_runs_every_cell(team, variant, dtype, monkeypatch):
    check_many_tiles(monkeypatch, team, variant, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("variant", "hidden"),
    [
        *(("lstm", hidden) for hidden in (1, 40, 128, 200, 256, 650, 1024)),
        *(("gru", hidden) for hidden in (2, 100, 333, 512)),
        *(("rnn", hidden) for hidden in (3, 1023)),
        ("gru-reset-before", 1000),
        ("lstm-projected", 700),
    ],
)
def test_hidden_sizes_at_every_batch_size_without_compiling_again(variant, hidden, dtype, monkeypatch):
    options = {"proj_size": 300} if variant == "lstm-projected" else {}
    net = make(variant, "fused", 24, hidden, dtype=dtype, bidirectional=hidden % 8 == 0, **options)
    assert_matches_reference(net, normal(6, 1, 24))
    monkeypatch.delattr(compiler, "cubin")
    for size in (5, 37, 300):
        lengths = np.random.default_rng(size).integers(0, 7, size)
        assert_matches_reference(net, random_ragged(net, lengths), random_state(net, size))
    assert_matches_reference(net, normal(3, 2, 24), lengths=[3, 1])


@pytest.mark.parametrize(("multiprocessors", "kilobytes"), [(108, 163), (58, 99)], ids=["A100", "L4"])
@pytest.mark.parametrize(
    ("variant", "hidden", "dtype"), [("lstm", 64, "float16"), ("gru", 256, "bfloat16"), ("lstm", 640, "float32")]
)
def test_the_layouts_of_cards_without_clusters(multiprocessors, kilobytes, variant, hidden, dtype, monkeypatch):
    def smaller(device, real=teams.limits_of):
        own = real(device)
        return Limits(min(multiprocessors, own.multiprocessors), min(kilobytes << 10, own.shared_bytes), hopper=False)

    monkeypatch.setattr(teams, "limits_of", smaller)
    net = make(variant, "fused", 24, hidden, dtype=dtype, bidirectional=True)
    for size in (1, 150):
        x = random_ragged(net, np.arange(size) % 5 + 2)
        assert_matches_reference(net, x, random_state(net, size))
        assert_gradients_match(net, x, random_state(net, size))
        assert net.plan(x).kernel in ("lanes", "block", "grid")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("variant", "hidden"), [("lstm", 2), ("gru", 8), ("lstm-projected", 31), ("rnn", 61)])
def test_narrow_layers_take_many_sequences_in_lanes(variant, hidden, dtype, monkeypatch):
    monkeypatch.setattr(planner, "choose_layouts", lambda *given: ())
    net = make(variant, "fused", 3, hidden, dtype=dtype, bidirectional=True)
    for size in (1, 3000 // hidden):
        x = random_ragged(net, (np.arange(size) + 9) % 10)
        assert net.plan(x).kernel == "lanes"
        assert_matches_reference(net, x, random_state(net, size))
        assert_gradients_match(net, x, random_state(net, size))


def test_directions_that_do_not_fit_together_take_turns(monkeypatch):
    force(monkeypatch, Team("grid", 128, 8, 4, 2))
    net = make("lstm", "fused", 8, 1024, bidirectional=True)
    assert_matches_reference(net, random_ragged(net, np.arange(20) % 6), random_state(net, 20))


@pytest.mark.parametrize("team", [team for team in TEAMS if team.slots == 2], ids=str)
def test_calls_on_several_streams_beside_work_that_fills_the_gpu(team, monkeypatch):
    force(monkeypatch, team)
    torch, net = cuda_torch(), make("lstm", "fused", 5, 37, bidirectional=True)
    inputs = [moved(normal(50, size, 5, seed=size), "torch") for size in (1, 30, 900, 3000)]
    wanted, square = [net(x) for x in inputs], torch.randn(4096, 4096, device="cuda")
    filler, *streams = (torch.cuda.Stream() for _ in range(5))
    torch.cuda.synchronize()
    results = []
    for _ in range(10):
        with torch.cuda.stream(filler):
            square @ square
        for x, stream in zip(inputs, streams, strict=True):
            with torch.cuda.stream(stream):
                results.append(net(x))
    torch.cuda.synchronize()
    for (y, state), (wanted_y, wanted_state) in zip(results, wanted * 10, strict=True):
        assert all(map(torch.equal, (y, *state), (wanted_y, *wanted_state)))


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("tier", ["lanes", "block", "cluster", "grid"])
def test_the_sanitizers_find_nothing(tool, tier):
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no"]
    command += (
        [f"--kernel-name=kns={name}" for name in ("recurrence", "tile_product", "step")] if tool == "racecheck" else []
    )
    command += [sys.executable, "-m", "tests.gpu.tiers", tier]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout[:4000] + done.stderr[:4000]
    assert " 0 errors" in done.stdout or "(0 errors, 0 warnings)" in done.stdout


def test_a_new_process_finds_the_kernels_on_disk(tmp_path):
    call = "import rnnkit as rk; print(rk.GRU(3, 70, device='cuda', seed=0)([[1, 2, 3]])[0].tolist())"
    first = run_script(call, RNNKIT_CACHE_DIR=str(tmp_path))
    no_compiler = "from rnnkit.cuda import compiler; del compiler._compile; "
    assert run_script(no_compiler + call, RNNKIT_CACHE_DIR=str(tmp_path)) == first


def test_what_it_cannot_serve_is_named_and_goes_to_another_backend():
    x = normal(2, 3, 5)
    with pytest.raises(ValueError, match=r"'fused' cannot hold .* of hidden size 300 on this GPU's chip in float64"):
        make("lstm", "fused", 5, 300, dtype="float64")(x)
    with pytest.raises(ValueError, match="'fused' cannot hold the recurrent weights of hidden size 4096"):
        make("rnn", "fused", 5, 4096)(x)
    for net, name in [
        (make("lstm", "auto"), "fused"),
        (make("lstm", "auto", dtype="float64"), "fused"),
        (make("lstm-peepholes", "auto", 5, 300, dtype="float64"), "blas"),
        (make("rnn-clipped", "auto", 5, 4096), "blas"),
    ]:
        assert net.plan(x).backend == name
        assert_same_results(assert_matches_reference(net, x), net.to(backend=name)(x))


def test_auto_leaves_a_huge_batch_of_a_wide_layer_to_one_large_product():
    net = make("lstm", "auto", 5, 1024, dtype="float16")
    assert [net.plan(normal(2, size, 5)).backend for size in (16, 4096)] == ["fused", "blas"]
    net, x = make("lstm", "auto", 8, 1024, dtype="float16"), normal(2, 4096, 8)
    assert [net.plan(x, return_cells=cells).backend for cells in (False, True)] == ["cudnn", "blas"]
