"""Benchmark results: the figures, their Markdown and JSON forms, and the charts."""
