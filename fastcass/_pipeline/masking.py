"""Notices that the server masks a table's partition key, which it does not report."""

from contextlib import suppress

from fastcass._sources.base import TableSource
from fastcass.errors import AuthenticationError

_PARTS = 4


def refuse_a_masked_key(source: TableSource) -> None:
    """Raise if a key does not hash to the part of the ring that its row came from."""
    for arc in (source.info.arc.part(number, _PARTS) for number in range(_PARTS)):
        for key in source.first_rows(source.info.schema.primary_key, arc, 1):
            with suppress(ValueError):  # The key has a custom type.
                token = source.sort_key(key)[0]
                if not any(start < token <= end for start, end in arc.ranges):
                    raise AuthenticationError(
                        f"The key of {source.info.name} is masked for this role, so sample, split, "
                        "sequences and partitions cannot tell its rows apart. Grant the role "
                        "UNMASK on the table."
                    )
