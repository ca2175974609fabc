"""Turns a missing optional package into the command that installs it."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastcass.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a missing module in the block into a `MissingExtraError` that names `extra`."""
    try:
        yield
    except ModuleNotFoundError as missing:
        raise MissingExtraError(
            f"This needs the package {missing.name!r}, which is not installed. Install fastcass "
            f"with its {extra!r} extra: run `pip install '.[{extra}]'` in the fastcass folder."
        ) from missing
