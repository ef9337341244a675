"""Each way to make a layer's large products, forced in turn: rnnkit's tiles, whole or in parts, and cuBLAS."""

import math

import numpy as np
import pytest

from rnnkit.cuda import cublas, few_rows, products, recurrent_product, split
from rnnkit.cuda.driver import cu
from rnnkit.cuda.queue import Queue
from rnnkit.cuda.training import backward
from tests.agreement import assert_matches_reference
from tests.gpu.support import DTYPES, assert_gradients_match, make, needs_gpu
from tests.variants import EQUATIONS, normal

pytestmark = needs_gpu
each_shape = pytest.mark.parametrize(("rows", "width"), [((3, 100), 301), ((9, 300), 7)])


def force(monkeypatch, size, parts=1):
    """Tiles of this size wherever they can serve. With None, cuBLAS."""

    def divide(device, dtype, sizes, cuts=False):
        tile = min(products._tiles(dtype, cuts), key=lambda tile: abs(tile.size - (size or 0)))
        return products.Division(0 if size else math.inf, tile, parts if cuts else 1)

    monkeypatch.setattr(products, "divide", divide)
    monkeypatch.setattr(recurrent_product, "_quickest", recurrent_product._quickest.__wrapped__)
    monkeypatch.setattr(few_rows, "microseconds", lambda *given: math.inf)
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


@each_shape
@pytest.mark.parametrize("variant", ["gru", "lstm-projected"])
def test_split_products_at_every_step(rows, width, variant, monkeypatch):
    force(monkeypatch, None)
    monkeypatch.setattr(split, "microseconds", lambda dtype, tf32, rows, width, depth: 0 if depth >= 16 else math.inf)
    net = make(variant, "blas", width, 601, bidirectional=True)
    assert_matches_reference(net, normal(*rows, width), lengths=np.arange(rows[1]) % (rows[0] + 1))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("variant", "hidden_size"), [("gru", 1), ("gru-reset-before", 129), ("lstm-projected", 601), ("rnn", 601)]
)
def test_few_rows_from_cache_and_from_memory(variant, hidden_size, dtype, monkeypatch):
    most = few_rows.MACROS["ROWS"]
    force(monkeypatch, None)
    monkeypatch.setattr(few_rows, "microseconds", lambda device, dtype, rows, weights: 0 if rows <= most else math.inf)
    monkeypatch.setattr(few_rows, "transposing_microseconds", lambda *given: 0)
    monkeypatch.setattr(few_rows, "_cached", lambda *given: 0.5)
    net = make(variant, "blas", 5, hidden_size, bidirectional=True, dtype=dtype)
    x, lengths = normal(most + 2, most + 3, 5), np.arange(most + 3)  # every count of rows
    assert_matches_reference(net, x, lengths=lengths)
    assert_gradients_match(net, x, lengths=lengths)


def test_cublas_takes_tf32_if_it_may(monkeypatch):
    force(monkeypatch, None)
    check((6, 30), 5, tf32=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("variant", EQUATIONS)
@pytest.mark.parametrize("sizes", [(7, 21), (7, 24), (8, 20)])
def test_the_padding_that_cublas_multiplies_is_zero_whatever_the_scratch_held(variant, sizes, dtype, monkeypatch):
    def full_of_nan(queue, size, scratch=Queue.scratch):
        pointer = scratch(queue, size)
        cu.cuMemsetD8Async(pointer, 0xFF, size, queue.stream)
        return pointer

    force(monkeypatch, None)
    monkeypatch.setattr(Queue, "scratch", full_of_nan)
    net = make(variant, "blas", *sizes, num_layers=2, bidirectional=True, dtype=dtype)
    x, lengths = normal(5, 9, sizes[0]), np.arange(9) % 6
    assert_matches_reference(net, x, lengths=lengths)
    assert_gradients_match(net, x, lengths=lengths)


@pytest.mark.parametrize("sizes", [(7, 21), (7, 24)])
def test_padded_gradients_of_two_halves_add_up(sizes, monkeypatch):
    force(monkeypatch, None)
    monkeypatch.setattr(backward, "MOST_BYTES_AT_ONCE", 0)
    assert_gradients_match(make("gru", "blas", *sizes, num_layers=2, dtype="float16"), normal(5, 9, sizes[0]))
