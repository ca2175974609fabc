"""Puts atheris, and the extensions built under ASan and UBSan, into a folder of their own."""

import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "build" / "fuzz"
SITE = FOLDER / "site"
EXTENSIONS = {
    "fastcass._native.decoder": "native",
    "fastcass._native.pool": "pool",
    "fastcass._native.sstable": "sstable",
}

_CHECKS = [
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
    "-fsanitize-coverage=trace-pc,trace-cmp",
]


def corpus(target: str) -> Path:
    folder = FOLDER / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def library(module: str) -> Path:
    return FOLDER / f"{EXTENSIONS[module]}.so"


def install_atheris() -> None:
    if not (SITE / "atheris").exists():
        _run(sys.executable, "-m", "pip", "install", "--quiet", "--target", SITE, "atheris>=3")


def compile_extensions() -> None:
    sources, counters = ROOT / "csrc", ROOT / "fuzz" / "counters.c"
    changed = max(path.stat().st_mtime for path in (*sources.rglob("*"), counters, Path(__file__)))
    compiler = [*shlex.split(os.environ.get("CC", "cc")), "-O1", "-g", "-fPIC"]
    includes = ["-I", sources, "-I", sysconfig.get_path("include")]
    for module, stem in EXTENSIONS.items():
        built = library(module)
        if built.exists() and built.stat().st_mtime > changed:
            continue
        code, compiled = built.with_suffix(".c"), built.with_suffix(".o")
        cython = [sys.executable, "-m", "cython", "--module-name", module, "-I", sources]
        _run(*cython, sources / f"{stem}.pyx", "-o", code)
        _run(*compiler, *_CHECKS, *includes, "-c", code, "-o", compiled)
        # Linked without the compiler's own runtimes, because atheris brings them.
        _run(*compiler, "-shared", compiled, counters, "-o", built)


def _run(*command: object) -> None:
    if status := subprocess.run([*map(str, command)], check=False).returncode:
        sys.exit(status)
