"""Builds the decoder. Everything else is in pyproject.toml."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# No -march flag: csrc/swap.h picks its vector instructions at run time.
native = Extension(
    "fastcass._batch._native",
    sources=["csrc/native.pyx"],
    depends=sorted(map(str, Path("csrc").iterdir())),
    include_dirs=["csrc"],
    extra_compile_args=["-O3"],
)

setup(ext_modules=cythonize([native], include_path=["csrc"], build_dir="build"))
