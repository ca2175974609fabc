"""How many rows to ask for in a page. The protocol counts rows, and memory is spent in bytes."""

_MOST_ROWS = 1 << 17


class PageSizer:
    """Learns the size of rows from the pages of one statement, and outlives an epoch."""

    def __init__(self, page_bytes: int, row_bytes: int) -> None:
        self.page_bytes = page_bytes
        self._row_bytes = float(row_bytes)

    @property
    def rows(self) -> int:
        return max(1, min(int(self.page_bytes / self._row_bytes), _MOST_ROWS))

    def observe(self, row_count: int, size: int) -> None:
        """Believe larger rows at once and smaller ones by degrees, since a huge page costs more."""
        if row_count:
            seen = size / row_count
            self._row_bytes = max(seen, (3 * self._row_bytes + seen) / 4)
