"""The benchmarks. Run `python -m bench --help` from the root of the repository.

`modes` holds the benchmarks themselves, `harness` what they share, `peers` the other clients that
fastcass is compared with, and `reports` the tables and charts made from the results.
"""
