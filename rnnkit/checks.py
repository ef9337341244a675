"""Checks of scalar arguments. Each error names the argument, what was expected and what came."""

import numbers
from collections.abc import Collection
from typing import Any


def integer(name: str, value: object, minimum: int | None = None, maximum: int | None = None) -> int:
    value = _scalar(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name}: expected an integer, got {value!r}")
    number = int(value)
    if minimum is not None and number < minimum:
        raise ValueError(f"{name}: expected at least {minimum}, got {number}")
    if maximum is not None and number > maximum:
        raise ValueError(f"{name}: expected at most {maximum}, got {number}")
    return number


def real(name: str, value: object) -> float:
    value = _scalar(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name}: expected a number, got {value!r}")
    return float(value)


def flag(name: str, value: object) -> bool:
    value = _scalar(value)
    if not isinstance(value, numbers.Integral) or value not in (0, 1):
        raise TypeError(f"{name}: expected True or False, got {value!r}")
    return bool(value)


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name}: expected one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def _scalar(value: Any) -> object:
    """Python's number for an array without axes, such as `lengths.max()` in any library."""
    return value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value
