"""A table's rows from the SSTables of a snapshot, with no server. docs/snapshots.md has the rules.

    listing -> SSTable (statistics, index, data) -> Merger of csrc/sstable -> pages

Nothing here writes, and no file is kept open. Import these modules only under `needs_extra`.
"""
