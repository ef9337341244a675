"""Values nested in tuples, lists and dicts, and how messages speak of them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rnnkit.ragged import Ragged


def children(tree: Any) -> Mapping[Any, Any] | None:
    """A container's values by key or index. None for anything else, which is a leaf."""
    if isinstance(tree, (tuple, list)):
        return dict(enumerate(tree))
    return tree if isinstance(tree, dict) else None


def builder(tree: Any) -> Callable[[Iterable[Any]], Any]:
    """What makes a container like this one from values in the order of its children."""
    if isinstance(tree, dict):
        keys = list(tree)
        return lambda values: dict(zip(keys, values, strict=True))
    return getattr(tree, "_make", type(tree))  # named tuples have _make


def leaves(name: str, tree: Any) -> dict[str, Any]:
    """Each leaf by its name in messages, such as inputs['words'][0]."""
    below = children(tree)
    if below is None:
        return {name: tree}
    return {path: leaf for key, child in below.items() for path, leaf in leaves(f"{name}[{key!r}]", child).items()}


def describe(value: Any) -> str:
    if isinstance(value, dict):
        return f"a dict with keys {list(value)}"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    if isinstance(value, Ragged):
        return describe_ragged(len(value.lod[0]) - 1, len(value.lod))
    if hasattr(value, "shape"):
        return describe_array(type(value), tuple(value.shape))
    return "None" if value is None else type(value).__name__


def describe_array(kind: type, shape: tuple[int, ...]) -> str:
    return f"a {kind.__module__.partition('.')[0]} array of shape {shape}"


def describe_ragged(sequences: int, levels: int) -> str:
    return f"a Ragged of {sequences} sequences" + (f" with {levels} levels" if levels > 1 else "")
