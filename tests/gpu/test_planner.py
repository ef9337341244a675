"""The fused kernel's layouts fit the cards they are meant for, and compile for them. None of this needs a GPU."""

import numpy as np
import pytest

from rnnkit.cuda import compiler
from rnnkit.cuda.fused import planner
from rnnkit.cuda.fused.layout import COLUMNS, REGISTERS, TILE, Limits
from rnnkit.cuda.macros import layer_macros
from rnnkit.cuda.parameters import Shape
from tests.gpu.support import needs_library
from tests.variants import make

CARDS = {  # H100, A100 and RTX 4090
    "sm_90a": Limits(132, 227 << 10, hopper=True),
    "sm_80": Limits(108, 163 << 10, hopper=False),
    "sm_89": Limits(128, 99 << 10, hopper=False),
}


def stage_shapes(hidden):
    """Of an LSTM with peepholes, a projected one, both GRUs and an RNN."""
    half = (hidden + 1) // 2
    return [
        (Shape(4, hidden, hidden, 3),),
        (Shape(4, hidden, half, 0), Shape(1, half, hidden, 0)),
        (Shape(3, hidden, hidden, 1),),
        (Shape(2, hidden, hidden, 0), Shape(1, hidden, hidden, 0)),
        (Shape(1, hidden, hidden, 0),),
    ]


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("two_parts", [False, True])
@pytest.mark.parametrize("backwards", [False, True])
def test_every_hidden_size_to_1024_fits(card, two_parts, backwards):
    for hidden in range(1, 1025):
        shapes = stage_shapes(hidden)[hidden % 5]
        assert next(planner.possible_layouts(shapes, two_parts, CARDS[card], backwards), None), shapes


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("hidden", [1, 40, 200, 650, 1024])
def test_layouts_cover_the_weights_within_the_cards_limits(card, hidden):
    limits = CARDS[card]
    for shapes in stage_shapes(hidden):
        for layout in planner.possible_layouts(shapes, True, limits):
            tier, blocks, product_warps, cell_warps, _ = layout.team
            assert blocks <= limits.multiprocessors and layout.shared_bytes <= limits.shared_bytes
            assert limits.hopper or (tier != "cluster" and layout.moved_registers == (0, 0))
            assert 32 * np.dot(layout.moved_registers, (product_warps, cell_warps)) <= REGISTERS
            for index, (shape, tiling) in enumerate(zip(shapes, layout.tilings, strict=True)):
                assert blocks * tiling.units >= shape.units
                assert product_warps // tiling.depth_warps * tiling.row_tiles * TILE >= tiling.units * shape.gates
                assert tiling.depth_warps * tiling.depth_tiles * TILE >= blocks * layout.tilings[index - 1].units


@pytest.mark.parametrize("resident_teams", [1, 2, 7, 132])
@pytest.mark.parametrize("directions", [1, 2])
def test_a_division_has_every_sequence_and_no_more_teams_than_are_resident(resident_teams, directions):
    for layout in planner.choose_layouts(stage_shapes(256)[0], True, directions, CARDS["sm_90a"]):
        for sequences in (1, 2, 9, 100, 70_001):
            width, tiles, teams, together, _ = planner.divide(
                layout, CARDS["sm_90a"], sequences, directions, resident_teams
            )
            assert 1 <= width <= COLUMNS and (tiles - 1) * width < sequences <= tiles * width
            assert 1 <= teams <= tiles and teams * together <= resident_teams and directions % together == 0


def test_weights_that_fit_nowhere_get_no_layout():
    assert planner.choose_layouts(stage_shapes(4096)[0], False, 1, CARDS["sm_90a"]) == ()


@needs_library("nvrtc")
@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize(
    ("variant", "hidden", "dtype"),
    [("lstm-everything", 17, "float32"), ("gru-reset-before", 200, "bfloat16"), ("lstm", 650, "float16")],
)
@pytest.mark.parametrize("backwards", [False, True])
def test_the_chosen_layouts_compile(card, backwards, variant, hidden, dtype, tmp_path, monkeypatch):
    monkeypatch.setenv("RNNKIT_CACHE_DIR", str(tmp_path))
    net = make(variant, 5, hidden, device="cuda", dtype=dtype, bidirectional=True)
    shapes = Shape.of_stages(net._network)
    layouts = planner.choose_layouts(shapes, dtype == "float32", 2, CARDS[card], backwards)
    assert layouts
    file = "recurrence_gradients.cu" if backwards else "recurrence.cu"
    for index, layout in enumerate(layouts):
        macros = layer_macros(net._network, records=index == 0 and not backwards) | layout.macros()
        assert compiler.cubin(file, card, macros).startswith(b"\x7fELF")
