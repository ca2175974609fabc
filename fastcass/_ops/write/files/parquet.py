"""Reads a Parquet file in batches, without holding a whole row group."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fastcass._ops.write.files.options import FileOptions
from fastcass.errors import DataError

_BATCH_ROWS, _BATCH_BYTES = 16_384, 4 << 20
_BUFFER_BYTES = 64 << 10  # For each column.


def read_parquet(path: Path, options: FileOptions) -> Generator[Any, None, None]:
    with _opened(path) as file:
        rows, schema = file.metadata.num_rows, file.schema_arrow
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        size = sum(group.total_byte_size for group in groups)
        batch_rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES * rows // max(size, 1)))
        names = [name for name in schema.names if _may_be_wanted(name, options)] or schema.names
        yield schema.empty_table().select(names)  # It may have no rows.
        yield from file.iter_batches(batch_rows, columns=names, use_threads=False)


def parquet_rows(path: Path) -> int:
    with _opened(path) as file:
        return int(file.metadata.num_rows)


def _may_be_wanted(name: str, options: FileOptions) -> bool:
    """The fields of a struct become columns whose names start with the struct's."""
    wanted = (each.strip('"').lower() for each in options.columns or [name])
    return any(each.startswith(name.lower()) for each in wanted)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with pq.ParquetFile(
            path, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        ) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise DataError(
            f"{path} cannot be read as Parquet: {str(error).strip().rstrip('.')}. If it is cut "
            "short or damaged, copy it again."
        ) from None
