"""The benchmarks. Run `python -m bench --help` from the root of the repository."""
