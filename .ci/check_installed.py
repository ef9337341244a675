"""Run by the Python of an environment in which rnnkit alone was installed: is the package whole?"""

import sys
from importlib import metadata
from pathlib import Path

import numpy as np

import rnnkit as rk

checkout, package = Path(__file__).parents[1], Path(rk.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert {each.name for each in metadata.distributions()} - {"pip", "setuptools"} == {"rnnkit", "numpy"}

shipped = {file.name for file in package.rglob("*")}
needed = {file.name for file in [*checkout.glob("cuda_src/*.cu*"), *checkout.glob("rnnkit/**/*.pyi")]}
needed |= {"py.typed", "cells.h", "activations.h"}
assert needed <= shipped, f"missing from the package: {needed - shipped}"
assert list(package.glob("_vendor/LICENSE*")), "OpenBLAS's licence is missing"

x = rk.Ragged.from_lengths(np.random.default_rng(0).standard_normal((9, 5)), [4, 0, 5])
fused, blas = (rk.pad(rk.LSTM(5, 20, backend=backend, seed=0)(x)[0]) for backend in ("fused", "blas"))
np.testing.assert_allclose(fused, blas, atol=1e-6)
