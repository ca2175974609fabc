"""The "did you mean" of error messages."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 20


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`, or else lists them."""
    by_folded = {name.lower(): name for name in known}
    if nearest := get_close_matches(wrong.lower(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    names = sorted(by_folded.values())
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return f"Choose from: {', '.join(names[:_MOST_LISTED])}{more}." if names else "There are none."
