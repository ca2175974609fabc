"""A table's pages, kept in local files. docs/cache.md describes the format.

Pages are stored as the server sent them, so all that follows them is the same with and without a
cache: every type, the order of rows, and checkpoints.

Whatever a release has written must open in every later one: change the form, or what goes into a
key, only together with `FORMAT`, a migration and a new stored sample in the tests.
"""

FORMAT = 2
