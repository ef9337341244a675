"""Gradients to compare `vjp` with: finite differences of the float64 reference, and of any other function."""

import numpy as np

import rnnkit as rk
from tests.agreement import assert_close, expected, host, named, parts
from tests.variants import normal


def cotangents(result, seed=7):
    """Random gradients for a call's results, by the names of `named`."""
    return {
        name: normal(*array.shape, seed=seed + i, dtype="float32").astype(array.dtype)
        for i, (name, array) in enumerate(named(result).items())
    }


def pull(backward, given, **options):
    """`backward` of the gradients by name."""
    dstate = (given.get("h"), given["c"]) if "c" in given else given.get("h")
    return backward(given.get("y"), dstate, given.get("cells"), **options)


def flat(gradients):
    """A Gradients as NumPy arrays by name: x, h, c and the parameters."""
    state = {} if gradients.state is None else dict(zip("hc", parts(gradients.state), strict=False))
    arrays = ({} if gradients.x is None else {"x": gradients.x}) | state | (gradients.params or {})
    return {name: host(array) for name, array in arrays.items()}


def gradients_of(net, *arguments, **options):
    result, backward = net.vjp(*arguments, **options)
    return flat(pull(backward, cotangents(result)))


def assert_same_gradients(got, want, tolerance=0):
    assert got.keys() == want.keys()
    for name in want:
        assert_close(got[name], want[name], tolerance, f"gradient of {name}")


class Weighted:
    """A layer's options with other weights: all that the reference reads."""

    def __init__(self, options, weights):
        self.options, self.state_dict = options, lambda: weights


def assert_matches_differences(net, x, state, lengths=None, resets=None, elements=False, run=None, **options):
    """Every gradient of a float64 layer against central differences of the reference, or of `run`.

    Each array is moved along a random direction, which any wrong element upsets, or else one element at a time.
    """
    result, backward = net.vjp(x, state, lengths, resets, isinstance(net, rk.LSTM), **options)
    given = cotangents(result)
    got = flat(pull(backward, given))
    point = {"x": host(x)} | dict(zip("hc", parts(state), strict=False)) | net.state_dict()
    assert list(got) == list(point)
    run = run or (lambda weights, *arguments: expected(Weighted(net.options, weights), *arguments))

    def results(name, change):
        at = point | {name: point[name] + change}
        data, initial = at.pop("x"), tuple(at.pop(part) for part in "hc" if part in at)
        data = x.with_data(data) if isinstance(x, rk.Ragged) else data
        return run(at, data, initial if len(initial) == 2 else initial[0], lengths, resets)

    step = 3e-7  # rounding and curvature then each leave errors near 1e-8
    for name, gradient in got.items():
        assert gradient.shape == point[name].shape and gradient.dtype == np.float64
        shape = gradient.shape
        for direction in np.eye(gradient.size).reshape(-1, *shape) if elements else [normal(*shape, dtype="float64")]:
            above, below = results(name, step * direction), results(name, -step * direction)
            want = sum(np.vdot(given[key], above[key] - below[key]) for key in given) / (2 * step)
            found = np.vdot(gradient, direction)
            assert abs(found - want) <= 1e-7 * max(1, np.linalg.norm(gradient)), f"{name}: {found}, not {want}"
