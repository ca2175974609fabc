"""Finds stray quotes in CSV. pyarrow accepts them, and would join rows or drop characters."""

import csv
import io
from collections import deque
from itertools import islice
from pathlib import Path

from fastcass._ops.write.files.options import FileOptions
from fastcass._ops.write.files.streams import open_as_utf8
from fastcass.errors import DataError


class QuoteCheck:
    """Follows the reading of a file with Python's strict parser. It must be closed."""

    def __init__(self, path: Path, options: FileOptions, delimiter: str, max_cell: int) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), max_cell))  # It has only this global.
        self._path, self._skipped = path, options.skip_rows or 0
        stream = io.BufferedReader(open_as_utf8(path, options.encoding))
        self._text = io.TextIOWrapper(stream, "utf-8", newline="")
        self._rows = csv.reader(
            islice(self._text, self._skipped, None) if options.quote_mark else (),
            delimiter=delimiter,
            quotechar=options.quote_mark or '"',
            strict=True,
        )

    def follow(self, rows: int | None) -> None:
        """Check so many more rows, or with None all the rest."""
        try:
            deque(islice(filter(None, self._rows), rows), maxlen=0)
        except csv.Error:
            raise DataError(
                f"{self._path} has a quote that is never closed, or text after a closing quote, "
                f"near line {self._skipped + self._rows.line_num:,}. If quotes are only text in "
                "this file, pass quote='none'. Otherwise close it, or double it inside quotes."
            ) from None

    def close(self) -> None:
        self._text.close()
