"""Coverage-guided fuzzing of the parsers. Only fastcass's own errors may come out of them.

Each target is a module with `run(data)` and `seeds()`.
"""
