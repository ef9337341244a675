"""Each way to make a layer's large products, forced in turn: rnnkit's tiles, whole or in parts, and cuBLAS."""

import math

import pytest

from rnnkit.cuda import blas, cublas, products
from tests.agreement import assert_matches_reference
from tests.gpu.support import DTYPES, assert_gradients_match, make, needs_gpu
from tests.variants import normal

pytestmark = needs_gpu
each_shape = pytest.mark.parametrize(("rows", "width"), [((3, 100), 301), ((9, 300), 7)])


def force(monkeypatch, size, parts=1):
    """Tiles of this size wherever they can serve. With None, cuBLAS."""

    def divide(device, dtype, sizes, cuts=False):
        tile = min(products._tiles(dtype, cuts), key=lambda tile: abs(tile.size - (size or 0)))
        return products.Division(0 if size else math.inf, tile, parts if cuts else 1)

    monkeypatch.setattr(products, "divide", divide)
    monkeypatch.setattr(blas, "_quickest_product", blas._quickest_product.__wrapped__)
    monkeypatch.setattr(cublas, "is_misaligned", lambda *given: False)


def check(rows, width, **options):
    net, x = make("gru", "blas", width, 50, bidirectional=True, **options), normal(*rows, width)
    assert_matches_reference(net, x)
    assert_gradients_match(net, x)


@each_shape
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("size", "parts"), [(32, 1), (32, 2), (64, 1), (64, 7), (None, 1)])
def test_plain_tiles_and_cublas(rows, width, dtype, size, parts, monkeypatch):
    force(monkeypatch, size, parts)
    check(rows, width, dtype=dtype)


@each_shape
@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("as_on_ampere", [False, True])
def test_the_split_tile(rows, width, parts, as_on_ampere, monkeypatch):
    force(monkeypatch, 128, parts)
    if as_on_ampere:
        monkeypatch.setattr(products, "has_group_mma", lambda device: False)
    check(rows, width)


def test_cublas_takes_tf32_if_it_may(monkeypatch):
    force(monkeypatch, None)
    check((6, 30), 5, tf32=True)
