"""Decodes the rows of pages into batches."""
