"""Forces the fused kernel's tiers. As a program, for compute-sanitizer: python -m tests.gpu.tiers TIER"""

import sys
from typing import NamedTuple

import numpy as np
import pytest

import rnnkit as rk
from rnnkit.cuda import device
from rnnkit.cuda.fused import lanes, planner, teams
from rnnkit.cuda.fused.layout import Team
from rnnkit.cuda.fused.tiling import lay_out
from tests import variants
from tests.agreement import assert_matches_reference, assert_same_results
from tests.gpu.support import assert_gradients_match
from tests.variants import normal, random_resets, random_state

TEAMS = [
    Team("block", 1, 4, 4, 1),
    Team("block", 1, 8, 8, 2),
    Team("cluster", 2, 4, 8, 1),
    Team("cluster", 5, 4, 4, 2),
    Team("grid", 2, 8, 8, 1),
    Team("grid", 3, 4, 4, 2),
]


class Lanes(NamedTuple):
    shares: int
    ahead: int
    tier: str = "lanes"


TIERS = [Lanes(1, 4), Lanes(4, 2), *TEAMS]


def can_run(team):
    if team.tier == "lanes":
        return True
    limits = teams.limits_of(device.get())
    return team.blocks <= limits.multiprocessors and (limits.hopper or team.tier != "cluster")


def force(monkeypatch, team, most_teams=None):
    """New layers have only this one of the TIERS, and perhaps fewer teams than fit."""
    if team.tier == "lanes":
        monkeypatch.setattr(lanes, "choose_group", lambda *given: lanes.Group(*given, team.shares, team.ahead))
        monkeypatch.setattr(planner, "choose_layouts", lambda *given: ())
        return
    if not can_run(team):
        pytest.skip("needs a larger GPU, or one with clusters")

    def only(shapes, split, directions, limits, backwards):
        return (lay_out(shapes, split, team._replace(cell_warps=8) if backwards else team, limits, backwards),)

    def among_few(layout, limits, sequences, directions, resident_teams, divide=planner.divide):
        return divide(layout, limits, sequences, directions, min(resident_teams, most_teams or resident_teams))

    monkeypatch.setattr(planner, "choose_layouts", only)
    monkeypatch.setattr(planner, "divide", among_few)
    monkeypatch.setattr(lanes, "choose_group", lambda *given: None)


def check_many_tiles(monkeypatch, team, variant, dtype):
    """Each team gets several rounds of tiles, some of them empty, with every option of a call."""
    force(monkeypatch, team, most_teams=4)
    net = variants.make(variant, 5, 37, dtype=dtype, bidirectional=True, device="cuda", backend="fused")
    size, has_cell = 85, variant.startswith("lstm")
    lengths = np.random.default_rng(0).integers(-1, 8, size).clip(0)
    x, state, resets = normal(7, size, 5), random_state(net, size), random_resets(7, size)
    assert net.plan(x).kernel == team.tier
    result = assert_matches_reference(net, x, state, lengths, resets, has_cell)
    assert_same_results(net(x, state, lengths, resets, has_cell), result)
    assert_matches_reference(net, rk.cuda.asarray(x[:, :3]), lengths=rk.cuda.asarray(np.array([4, 0, 7])))
    y, _ = net(rk.cuda.asarray(x[:, :3]), lengths=rk.cuda.asarray(np.array([-5, 1 << 40, 8])))
    assert np.isnan(np.asarray(y)).all()


def check_gradients_of_many_tiles(monkeypatch, team, variant, dtype):
    force(monkeypatch, team, most_teams=4)
    net = variants.make(variant, 5, 37, dtype=dtype, bidirectional=True, device="cuda", backend="fused")
    lengths = np.random.default_rng(0).integers(-1, 6, 85).clip(0)
    arguments = normal(5, 85, 5), random_state(net, 85), lengths, random_resets(5, 85), variant.startswith("lstm")
    assert_gradients_match(net, *arguments)
    assert_gradients_match(net, normal(7, 1, 5))


if __name__ == "__main__":
    stepped = variants.make("lstm", 5, 37, num_layers=2, device="cuda", backend="fused")
    assert_matches_reference(stepped, normal(1, 3, 5), random_state(stepped, 3))
    assert_matches_reference(stepped, normal(1, 700, 5), random_state(stepped, 700))
    for index, team in enumerate(TIERS):
        if team.tier == sys.argv[1] and can_run(team):
            with pytest.MonkeyPatch.context() as monkeypatch:
                variant, dtype = [("lstm", "float32"), ("gru-paddle", "float16")][index % 2]
                check_many_tiles(monkeypatch, team, variant, dtype)
            with pytest.MonkeyPatch.context() as monkeypatch:
                check_gradients_of_many_tiles(monkeypatch, team, variant, dtype)
