"""Keeps torch.compile away from offsets: it stops with an error at any NumPy array that it cannot make writable."""

import functools
import sys
from collections.abc import Callable


def is_tracing() -> bool:
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def between_graphs[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """torch.compiler.disable, for code that must not import PyTorch."""
    disabled: list[Callable[Arguments, Result]] = []  # made once it can be; Dynamo warns of functools.cache

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if "torch._dynamo" not in sys.modules:
            return function(*arguments, **keywords)
        if not disabled:
            disabled.append(sys.modules["torch"].compiler.disable(function))
        return disabled[0](*arguments, **keywords)

    return call
