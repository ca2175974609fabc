"""Sources that wrap a table's, for `sequences` and `partitions`.

    table -> Ascending -> Borrowing -> cache -> SampleSource

The first two lay the rows out so that each sample is consecutive rows, and the cache keeps them
so. The last gives one row for each sample. Every row here begins with its primary key.
"""
