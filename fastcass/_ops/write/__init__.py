"""Storing arrays, frames, files and other tables in a table."""

from fastcass._ops.write.api import Written, write
from fastcass._ops.write.writer import Writer

__all__ = ["Writer", "Written", "write"]
