"""The one type that owns a handle of any of NVIDIA's libraries."""

import os
import sys
from collections import Counter
from collections.abc import Callable
from typing import NoReturn

from rnnkit.cuda.device import Device

# What each open Owner must release, by its id. Taking an entry out is atomic, so only one taker releases it.
_live: dict[int, tuple[str, Callable[[], object], Device | None]] = {}
os.register_at_fork(after_in_child=_live.clear)  # the handles are the parent's


class Owner:
    """Calls `destroy(handle)` exactly once: at `close()`, or when the last reference goes.

    `needs` stays alive until after that. With `device`, destroy runs in its context and never during a graph capture.
    """

    __slots__ = ("handle",)

    def __init__(
        self,
        kind: str,
        handle: int,
        destroy: Callable[[int], object],
        device: Device | None = None,
        needs: object = None,
    ) -> None:
        self.handle = handle
        _live[id(self)] = (kind, lambda needs=needs: destroy(handle), device)  # type: ignore[misc]

    def close(self) -> None:
        entry = _live.pop(id(self), None)
        if entry is not None:
            self.handle = 0
            _, destroy, device = entry
            if device is None:
                destroy()
            else:
                device.release(destroy)

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not finalizing():  # by then the libraries may have shut down, and the driver frees everything
            self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a GPU handle has one owner, and cannot be copied or pickled")


def live_handles() -> Counter[str]:
    """How many GPU objects of each kind rnnkit holds. Empty when it holds none."""
    return Counter(kind for kind, _, _ in _live.copy().values())
