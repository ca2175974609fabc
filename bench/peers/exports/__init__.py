"""Readers of a local copy of a table, for mode `cached`. Each runs in its own process."""
