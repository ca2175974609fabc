"""Opens a text file. pyarrow decompresses and decodes it."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from fastcass._ops.write.files.listing import COMPRESSIONS
from fastcass.errors import DataError


def open_bytes(path: Path) -> Any:
    return pa.input_stream(str(path), compression=COMPRESSIONS.get(path.suffix.lower()))


def open_as_utf8(path: Path, encoding: str | None) -> Any:
    """Return a stream of valid UTF-8 without a byte order mark. Reading raises `UnicodeError`."""
    source = "utf-8-sig" if encoding in (None, "utf-8") else encoding
    return pa.transcoding_input_stream(open_bytes(path), source, "utf-8")


def wrong_encoding(path: Path, encoding: str | None) -> DataError:
    return DataError(
        f"{path} is not {encoding or 'UTF-8'} text. Name its encoding, as in encoding='cp1252' or "
        "encoding='utf-16'."
    )
