"""Adds methods to TensorFlow's datasets, whose classes have no public constructors to extend."""

from functools import cache
from typing import Any


def extend(dataset: Any, mixin: type) -> None:
    """Change the class of `dataset` to a subclass that also has the members of `mixin`."""
    dataset.__class__ = _extended(type(dataset), mixin)  # type: ignore[arg-type]


@cache
def _extended(base: type, mixin: type) -> type:
    """Return a subclass of `base` with the members of `mixin`.

    The members are copied and not inherited, because an object's `__class__` can change only to a
    class whose first base is its present class.
    """
    members = {name: member for cls in mixin.__mro__[-2::-1] for name, member in vars(cls).items()}
    del members["__dict__"], members["__weakref__"]
    return type(base.__name__, (base,), members)
