"""Files and folders as the source of a write. pyarrow is imported only once one needs it."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, closing

from fastcass._cql.types import CqlType
from fastcass._ops.write.feed import Feed, OpenFeed
from fastcass._ops.write.files.images import image_feed
from fastcass._ops.write.files.listing import CSV, IMAGES, JSON_LINES, PARQUET, list_files
from fastcass._ops.write.files.options import FileOptions
from fastcass._util.extras import needs_extra

__all__ = ["FileOptions", "file_feed", "is_path"]

_OPTIONS = {
    CSV: ("columns", "delimiter", "quote", "decimal", "encoding", "skip_rows"),
    JSON_LINES: ("columns", "encoding"),
    PARQUET: ("columns",),
    IMAGES: ("columns",),
}


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def file_feed(path: str | os.PathLike[str], options: FileOptions) -> OpenFeed:
    """Find the files, and check the options. No file is read until the feed is opened."""
    options = options.checked()
    listing = list_files(path, is_delimited=options.delimiter is not None)
    options.refuse_all_but(_OPTIONS[listing.format], listing.format)
    if listing.format == IMAGES:
        return image_feed(listing, options)
    with needs_extra("pandas"):
        from fastcass._ops.write.files.tabular import batches_in, rows_in

    def open_feed(types: Mapping[str, CqlType], stack: ExitStack) -> Feed:
        batches = stack.enter_context(closing(batches_in(listing, options, types)))
        return Feed(batches, rows_in(listing), is_import=True)

    return open_feed
