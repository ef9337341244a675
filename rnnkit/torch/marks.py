"""What Dynamo is told about functions. torch.compiler's own decorators import it, which takes a second."""

from collections.abc import Callable
from typing import Any

from torch._C._dynamo import eval_frame


def constant[Function: Callable[..., Any]](function: Function) -> Function:
    """torch.compiler.assume_constant_result: Dynamo calls the function instead of tracing it."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def inline_only[Function: Callable[..., Any]](function: Function) -> Function:
    """Dynamo may inline the function. Where it gives up on the caller, this and all it calls run as in eager mode.

    Otherwise Dynamo would go on to trace the engines' NumPy code. torch.compiler.disable would forbid the inlining.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function
