"""Other libraries' gate orders, turned into rnnkit's: (i, f, z, o) for an LSTM and (r, u, n) for a GRU."""

from typing import Any

from numpy.typing import NDArray


def reordered(array: NDArray[Any], given: str, wanted: str) -> NDArray[Any]:
    """`array` with the equal blocks of its first axis, one for each letter of `given`, in the order `wanted`."""
    blocks = array.reshape(len(given), -1, *array.shape[1:])
    return blocks[[given.index(gate) for gate in wanted]].reshape(array.shape)
