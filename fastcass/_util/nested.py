"""Taking apart and rebuilding the mappings, lists and tuples of a nested batch."""

from collections.abc import Iterable, Mapping
from typing import Any


def children(container: Any) -> Iterable[Any]:
    """Return the values of a mapping, or the items of a list or tuple."""
    return container.values() if isinstance(container, Mapping) else container


def rebuilt(like: Any, items: Iterable[Any]) -> Any:
    """Return a container of the same form as `like`, with `items` as its children.

    A list, tuple or named tuple keeps its class. A mapping becomes a dict with the same keys.
    """
    if not isinstance(like, (list, tuple)):
        return dict(zip(like, items, strict=True))
    return type(like)(*items) if hasattr(like, "_fields") else type(like)(items)
