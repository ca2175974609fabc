"""`Table.describe`: a summary of each column, from one pass in bounded memory."""

from fastcass._ops.describe.scan import describe
from fastcass._ops.describe.summary import Summary

__all__ = ["Summary", "describe"]
