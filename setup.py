"""Builds the compiled modules. Everything else is in pyproject.toml."""

import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SOURCES = {
    "fastcass._native.decoder": "csrc/native.pyx",
    "fastcass._native.mapping": "csrc/mapping.pyx",
    "fastcass._native.pool": "csrc/pool.pyx",
    "fastcass._native.sstable": "csrc/sstable.pyx",
}
# No -march: csrc/swap.h picks its instructions at run time. -g0 keeps the symbols for profilers.
FLAGS = ["-O3", "-g0"]

# The GIL is the pools' lock, and memory must return to them the moment that its last view dies.
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit("fastcass does not support free-threaded Python. Use the default build of Python.")

extensions = [
    Extension(
        name,
        sources=[source],
        depends=sorted(map(str, Path("csrc").rglob("*.*"))),
        include_dirs=["csrc"],
        extra_compile_args=FLAGS,
    )
    for name, source in SOURCES.items()
]

setup(ext_modules=cythonize(extensions, include_path=["csrc"], build_dir="build", force=True))
