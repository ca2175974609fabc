"""Storing arrays and frames in a table."""

from fastcass._ops.write.api import Written, write

__all__ = ["Written", "write"]
