"""Creates the peers' virtual environments, once for each user and with pinned versions."""

import hashlib
import json
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from bench.harness.timing import BenchError

FOLDER = user_cache_path("fastcass") / "bench-peers"

_NEEDED_BY_THE_BENCHMARK = ("psutil==7.0.0",)
_VERSIONS = "versions.json"  # Written last, so it also marks an environment as complete.

_log = logging.getLogger(__name__)


def environment(
    name: str,
    requirements: Sequence[str],
    built: Sequence[str] = (),
    variables: Mapping[str, str] | None = None,
) -> str:
    """The Python of an environment with `requirements`, for `remote_client`, or a `BenchError`.

    `built` are installed afterwards, and compiled against what the environment holds by then,
    with `variables` set.
    """
    content = sys.implementation.cache_tag, tuple(requirements), tuple(built)
    folder = FOLDER / f"{name}-{hashlib.sha256(repr(content).encode()).hexdigest()[:8]}"
    python = folder / "bin" / "python"
    FOLDER.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not ((folder / _VERSIONS).exists() and python.exists()):
            _log.info("Installing %s in %s", name, folder)
            shutil.rmtree(folder, ignore_errors=True)
            _uv("venv", "--no-project", "--python", sys.executable, folder)
            install = "pip", "install", "--python", python
            _uv(*install, *requirements, *_NEEDED_BY_THE_BENCHMARK)
            if built:
                _uv(
                    *install,
                    "--no-build-isolation",
                    "--no-deps",
                    "--no-cache",
                    *built,
                    **variables or {},
                )
            listed = json.loads(_uv("pip", "list", "--python", python, "--format", "json"))
            found = {package["name"]: package["version"] for package in listed}
            (folder / _VERSIONS).write_text(json.dumps(found))
    return str(python)


def versions(python: str) -> dict[str, str]:
    """Every package of an environment that `environment` made."""
    return json.loads((Path(python).parent.parent / _VERSIONS).read_text())


def _uv(*arguments: object, **variables: str) -> str:
    variables |= {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", *variables)
    }
    from uv import find_uv_bin  # The modes on replayed pages run without it.

    command = [find_uv_bin(), "--quiet", *map(str, arguments)]
    done = subprocess.run(command, cwd=FOLDER, env=variables, capture_output=True, text=True)
    if done.returncode:
        _log.warning("%s", done.stderr[-2000:])
        cause = " ".join(done.stderr.split())[:200]
        raise BenchError(f"It could not be installed: {cause}")
    return done.stdout
