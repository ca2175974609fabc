"""Reads a CSV file as columns of text. `texts.py` then chooses their types.

pyarrow splits the rows and cells. Nothing is guessed here: a file that seems to have another
delimiter, a title or no header is refused, and the message names the option that reads it.
"""

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fastcass._ops.write.files.listing import suffix_of
from fastcass._ops.write.files.options import FileOptions
from fastcass._ops.write.files.quotes import QuoteCheck
from fastcass._ops.write.files.streams import open_as_utf8, open_bytes, wrong_encoding
from fastcass.errors import DataError

_BLOCK_BYTES = 1 << 20  # pyarrow reads about 32 blocks ahead, and a row must fit into one.
_COMMON_DELIMITERS = ";\t|,"
_FOR_A_TITLE = "If a title is above the header, pass the number of its lines, as in skip_rows=1."
_VALUE = re.compile(r"[+-]?\d*\.\d+|\d{4}-\d\d-\d\d.*")
_NULL = pa.scalar(None, pa.string())


def read_csv(path: Path, options: FileOptions) -> Generator[Any, None, None]:
    """Yield record batches in which each column is text, and an empty cell is a null."""
    file = _CsvFile(path, options)
    try:
        yield from file.batches()
    except UnicodeError:
        raise wrong_encoding(path, options.encoding) from None
    except pa.ArrowInvalid as error:
        raise file.explain(str(error)) from None


class _CsvFile:
    def __init__(self, path: Path, options: FileOptions) -> None:
        self._path, self._options = path, options
        self._delimiter = options.delimiter or ("\t" if suffix_of(path) == ".tsv" else ",")
        self._names: list[str] = []
        self._bad_row: Any = None

    def batches(self) -> Iterator[Any]:
        header = self._header()
        self._names = [name.strip() for name in header]
        self._check_header()
        # In a file that has spaces around its names, those around its values mean nothing either.
        is_padded = len(header) > 1 and all(name != name.strip() for name in header[1:])
        path, options = self._path, self._options
        with (
            self._reader(open_bytes(path), options.encoding, header, self._on_bad_row) as reader,
            closing(QuoteCheck(path, options, self._delimiter, 2 * _BLOCK_BYTES)) as quotes,
        ):
            quotes.follow(1)
            yield self._named([pa.array([], pa.string())] * len(header))  # It may have no rows.
            for batch in filter(len, reader):
                quotes.follow(len(batch))
                trimmed = map(pc.utf8_trim_whitespace, batch.columns)
                yield self._named(_filled_rows(list(trimmed) if is_padded else batch.columns))
            quotes.follow(None)

    def explain(self, reason: str) -> DataError:
        if row := self._bad_row:
            return DataError(
                f"{self._path} has a row of {row.actual_columns} cell(s), {row.text[:80]!r}, and "
                f"its header has {row.expected_columns}, {self._names!r:.80}. {_FOR_A_TITLE} If "
                f"{self._delimiter!r} is not what separates its cells, pass delimiter=. Otherwise "
                "correct or remove that row."
            )
        if "UTF8" in reason or "\ufffd" in reason:
            return wrong_encoding(self._path, self._options.encoding)
        if "straddl" in reason:
            return DataError(
                f"{self._path} has a row of over 1 MiB, or a quote that is never closed. Close "
                "the quote, pass quote='none', or save such long rows as Parquet or JSON Lines."
            )
        if "Empty CSV" in reason or "skip initial" in reason:
            return DataError(f"{self._path} has no header line. Check the file and skip_rows=.")
        return DataError(f"{self._path} cannot be read as CSV: {reason}.")

    def _header(self) -> list[str]:
        """The first block is decoded before it is parsed, so a wrong encoding is named first."""
        with open_as_utf8(self._path, self._options.encoding) as stream:
            start = stream.read(_BLOCK_BYTES)
        whole = start.decode(errors="ignore").encode()  # The block may end inside a character.
        with self._reader(pa.BufferReader(whole), None, [], lambda row: "skip") as reader:
            return list(reader.schema.names)

    @contextmanager
    def _reader(
        self,
        stream: Any,
        encoding: str | None,
        as_text: list[str],
        on_bad_row: Callable[[Any], str],
    ) -> Iterator[Any]:
        reading = csv.ReadOptions(
            use_threads=False,
            block_size=_BLOCK_BYTES,
            skip_rows=self._options.skip_rows or 0,
            encoding=encoding or "utf-8",
        )
        parsing = csv.ParseOptions(
            delimiter=self._delimiter,
            quote_char=self._options.quote_mark or False,
            newlines_in_values=True,
            invalid_row_handler=on_bad_row,
        )
        converting = csv.ConvertOptions(column_types=dict.fromkeys(as_text, pa.string()))
        with closing(csv.open_csv(stream, reading, parsing, converting)) as reader:
            yield reader

    def _on_bad_row(self, row: Any) -> str:
        if not row.text.strip(f" \t\x1a{self._delimiter}"):  # DOS ends a file with 0x1A.
            return "skip"
        self._bad_row = row
        return "error"

    def _check_header(self) -> None:
        names, options, path = self._names, self._options, self._path
        if any("\0" in name for name in names):
            raise wrong_encoding(path, options.encoding)
        marks = [mark for mark in _COMMON_DELIMITERS if mark in names[0]]
        if len(names) == 1 and marks and options.delimiter is None:
            raise DataError(
                f"The first line of {path}, {names[0][:80]!r}, has no {self._delimiter!r} between "
                f"its cells. Pass delimiter={marks[0]!r}, or delimiter={self._delimiter!r} if it "
                f"is one column. {_FOR_A_TITLE}"
            )
        is_counted = names == [str(number) for number in range(len(names))]  # As pandas does it.
        is_data = any(map(_VALUE.fullmatch, names)) or (names[0].isdigit() and not is_counted)
        if is_data and options.skip_rows is None:
            raise DataError(
                f"The first line of {path}, {names!r:.80}, looks like values. Add a line of column "
                "names above it, or pass skip_rows=0 if these are the names."
            )

    def _named(self, columns: list[Any]) -> Any:
        """Leave out the columns without a name. Spreadsheets save empty ones."""
        for place, (name, column) in enumerate(zip(self._names, columns, strict=True), start=1):
            if not name and column.null_count < len(column) and self._options.columns is None:
                raise DataError(
                    f"Column {place} of {self._path} has values, but no name in the header "
                    f"{self._names!r:.80}. {_FOR_A_TITLE} Otherwise name it, or choose the others "
                    "with columns=. pandas writes its index so, unless it is given index=False."
                )
        named = [(name, each) for name, each in zip(self._names, columns, strict=True) if name]
        return pa.record_batch([each for _, each in named], names=[name for name, _ in named])


def _filled_rows(columns: list[Any]) -> list[Any]:
    """Make each empty cell a null, and leave out the rows that have no other."""
    empties = [pc.equal(column, "") for column in columns]
    columns = [
        pc.if_else(empty, _NULL, column) if empty.true_count else column
        for empty, column in zip(empties, columns, strict=True)
    ]
    blank = reduce(pc.and_, empties)
    return [column.filter(pc.invert(blank)) for column in columns] if blank.true_count else columns
