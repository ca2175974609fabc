"""Rows by their primary keys, for map-style datasets."""
