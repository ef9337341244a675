"""Whether a layer's results agree with the reference, in any input form and dtype and on either device.

The error of an array is max|got - reference| / max|reference|, against float64. It may reach the dtype's floor
below, or three times the error of the reference itself run in that dtype, where that is more.
"""

import numpy as np

import rnnkit as rk
from tests import reference

FLOORS = {"float64": 1e-12, "float32": 2e-6, "float16": 2 * 2**-10, "bfloat16": 2 * 2**-7}


def host(array):
    """Any library's array, or a Ragged's data, in NumPy."""
    array = array.data if isinstance(array, rk.Ragged) else array
    if hasattr(array, "detach"):
        return (array.double() if array.is_floating_point() else array).detach().cpu().numpy()
    return np.asarray(array.get() if hasattr(array, "get") else array)


def public(result):
    """An engine's Result as a layer returns it."""
    return result.y, result.state if len(result.state) == 2 else result.state[0]


def parts(state):
    return tuple(state) if isinstance(state, tuple | list) else (state,)


def named(result):
    """A call's (y, state) or (y, state, cells) as NumPy arrays by name."""
    y, state, *cells = result
    arrays = {"y": y} | dict(zip("hc", parts(state), strict=False)) | ({"cells": cells[0]} if cells else {})
    return {name: host(array) for name, array in arrays.items()}


def expected(net, x, state=None, lengths=None, resets=None, dtype="float64"):
    """The reference's y, h, and an LSTM's c and cells, by name and in the form in which `net` returns them."""
    options = net.options
    if isinstance(x, rk.Ragged):
        lengths = x.lengths
    elif lengths is not None:
        lengths = host(lengths).reshape(-1)
    to_time_major, from_time_major = _layout(x, options["batch_first"])
    single = not isinstance(x, rk.Ragged) and host(x).ndim == 2
    if state is not None:
        state = [reference.rounded(host(part), options["dtype"]) for part in parts(state)]
        state = [part[:, None] for part in state] if single else state
    x = to_time_major(reference.rounded(host(x), options["dtype"]))
    resets = None if resets is None else to_time_major(host(resets))
    y, state, cells = reference.run(options, net.state_dict(), x, state, lengths, resets, dtype)
    state = [part[:, 0] for part in state] if single else state
    return named((from_time_major(y), state, *([] if cells is None else [from_time_major(cells)])))


def _layout(x, batch_first):
    """Functions from arrays in x's form to [steps, batch, ...], and back."""
    if isinstance(x, rk.Ragged):
        real = np.arange(x.lengths.max(initial=0)) < x.lengths[:, None]

        def scatter(rows):
            padded = np.zeros(real.shape + rows.shape[1:], rows.dtype)
            padded[real] = rows
            return padded.swapaxes(0, 1)

        return scatter, lambda array: array.swapaxes(0, 1)[real]
    if host(x).ndim == 2:
        return lambda array: array[:, None], lambda array: array[:, 0]
    return (lambda array: array.swapaxes(0, int(batch_first)),) * 2


def errors(got, want):
    """Each element's share of the error. A NaN or an infinity is right only where the reference has the same."""
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    scale = np.abs(want[np.isfinite(want)]).max(initial=np.finfo(np.float64).tiny)
    with np.errstate(all="ignore"):
        distance = np.nan_to_num(np.abs(got - want) / scale, nan=np.inf, posinf=np.inf)
    return np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, distance)


def assert_close(got, want, tolerance, name="array"):
    got, want = host(got), host(want)
    assert got.shape == want.shape, f"{name}: expected shape {want.shape}, got {got.shape}"
    error = errors(got, want)
    if error.max(initial=0) > tolerance:
        worst = tuple(map(int, np.unravel_index(error.argmax(), error.shape)))
        raise AssertionError(
            f"{name}{list(worst)}: expected {want[worst]:.10g}, got {got[worst]:.10g}; error {error[worst]:.2e} is "
            f"above {tolerance:.2e}, as in {np.count_nonzero(error > tolerance)} of {error.size} elements"
        )


def assert_same_results(got, want, tolerance=0):
    """Two calls' results, bit-equal by default."""
    got, want = named(got), named(want)
    assert got.keys() == want.keys()
    for name in want:
        assert_close(got[name], want[name], tolerance, name)


def assert_result_matches(result, net, x, state=None, lengths=None, resets=None):
    """`result` is what `net` should return for these arguments."""
    dtype = net.options["dtype"]
    if dtype == "float32" and net.options["tf32"]:
        dtype = "float16"  # which has as many digits
    want, plain = expected(net, x, state, lengths, resets), None
    got = named(result)
    assert got.keys() | {"cells"} == want.keys() | {"cells"}
    for name, array in got.items():
        tolerance = FLOORS[dtype]
        if array.shape == want[name].shape and errors(array, want[name]).max(initial=0) > tolerance:
            plain = plain or expected(net, x, state, lengths, resets, dtype)
            plain_errors = errors(plain[name], want[name])
            tolerance = max(tolerance, 3 * plain_errors[np.isfinite(plain_errors)].max(initial=0))
        assert_close(array, want[name], tolerance, f"{net!r}: {name}")


def assert_matches_reference(net, x, state=None, lengths=None, resets=None, return_cells=False):
    """Call `net`, check every element, the dtype and the form of its result, and return that."""
    result = net(x, state, lengths, resets, return_cells)
    y, final, *cells = result
    assert len(cells) == return_cells
    for steps in (y, *cells):
        assert isinstance(steps, rk.Ragged) == isinstance(x, rk.Ragged)
        if isinstance(x, rk.Ragged):
            assert [level.tolist() for level in steps.lod] == [level.tolist() for level in x.lod]
    for array in (y, *cells, *parts(final)):
        array = array.data if isinstance(array, rk.Ragged) else array
        if not (isinstance(array, np.ndarray) and net.options["dtype"] == "bfloat16"):  # NumPy has no such dtype
            assert str(array.dtype).removeprefix("torch.") == net.options["dtype"]
    assert_result_matches(result, net, x, state, lengths, resets)
    return result
