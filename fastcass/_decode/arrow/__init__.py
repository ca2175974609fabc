"""Rows as Arrow arrays and DataFrames. Import its modules only under `needs_extra`."""
