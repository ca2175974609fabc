"""Which rows to read, and in what order: pure functions and values."""
