"""Packed tables, which store many samples in each cell. docs/packed.md describes the format.

Whatever a release has written must open in every later one: change the form only together with
`FORMAT`, a migration and a new stored sample in the tests.
"""

FORMAT = 2  # Among the formats of written tables. A plain one has format 1.

# The table's own two columns. Each of the others holds a column of the samples.
PACK, MANIFEST = "fastcass_pack", "fastcass_manifest"
MANIFEST_PACK = -1  # The key of the row that holds the manifest.
