"""The check that the other tests rely on can fail, and says where."""

import numpy as np
import pytest

from tests.agreement import assert_result_matches, expected
from tests.variants import make, normal


@pytest.mark.parametrize(
    ("dtype", "fault"), [("float32", 5e-6), ("float64", 1e-11), ("float32", np.nan), ("float32", np.inf)]
)
def test_one_wrong_element_is_found(dtype, fault):
    net, x = make("gru", dtype=dtype), normal(6, 3, 5)
    right = expected(net, x)
    assert_result_matches((right["y"], right["h"]), net, x)
    right["y"][4, 1, 16] += fault
    with pytest.raises(AssertionError, match=r"y\[4, 1, 16\]"):
        assert_result_matches((right["y"], right["h"]), net, x)
