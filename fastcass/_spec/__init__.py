"""Frozen values that say what to read and how: tables, columns, settings and options."""
