"""A single step has kernels of its own, in which each way to multiply is forced in turn."""

import itertools

import numpy as np
import pytest

from rnnkit.cuda.fused import step, step_product
from tests.agreement import assert_matches_reference
from tests.gpu.support import DTYPES, make, needs_gpu
from tests.variants import normal, random_resets, random_state

pytestmark = needs_gpu
VARIANTS = ("lstm", "lstm-projected", "lstm-peepholes", "gru", "gru-reset-before", "rnn")


def check(monkeypatch, way, variant, dtype):
    monkeypatch.setattr(step, "ways", lambda dtype: (way,))
    monkeypatch.setattr(step, "_quickest", step._quickest.__wrapped__)
    net = make(variant, "fused", 601, 37, num_layers=2, dtype=dtype)
    for size in (1, 3, 70):
        x, state = normal(1, size, 601), random_state(net, size)
        assert net.plan(x).kernel == "step"
        assert_matches_reference(net, x)
        assert_matches_reference(net, x, state, None, random_resets(1, size), variant.startswith("lstm"))
        assert_matches_reference(net.to(batch_first=True), x.swapaxes(0, 1), state)
        assert_matches_reference(net, x, state, np.arange(size) % 2)


@pytest.mark.parametrize("way", range(6), ids=["one row", "two rows", "four rows", "small", "large", "cublas"])
@pytest.mark.parametrize(("variant", "dtype"), [*zip(VARIANTS, itertools.cycle(DTYPES))])
def test_every_way(way, variant, dtype, monkeypatch):
    own = step.ways(dtype)[way]
    for warps in step._unit_warps(own):
        with monkeypatch.context() as patch:
            patch.setattr(step, "_unit_warps", lambda way, warps=warps: (warps,))
            check(patch, own, variant, dtype)


@pytest.mark.parametrize("variant", VARIANTS)
def test_split_products(variant, monkeypatch):
    monkeypatch.setattr(step_product, "microseconds", lambda *given: (1, 0))
    check(monkeypatch, "cublas", variant, "float32")
