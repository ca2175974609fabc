"""What mypy tells a user, about the programs in typed/ and about the examples of the manual.

`make test-packages` runs this file in a copy of the project that lacks the package. There, mypy
reads the installed wheel.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.manual import PAGES, ROOT, python_blocks

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PROGRAMS = Path(__file__).with_name("typed")
PAGES_WITH_EXAMPLES = [page for page in PAGES if python_blocks(page)]

# Only fastcass, NumPy and torch are read. The other libraries are untyped, take minutes to check,
# or need not be installed.
UNREAD = "accelerate cassandra duckdb jax keras lightning pandas PIL polars pyarrow ray sklearn"
UNREAD += " tensorflow torchdata torchvision xgboost"
CONFIGURATION = f"""
[mypy]
check_untyped_defs = True
follow_imports = silent
[mypy-{",".join(f"{name}.*" for name in UNREAD.split())}]
follow_imports = skip
follow_imports_for_stubs = True
ignore_missing_imports = True
"""

# The names that a page takes for granted.
GIVEN = """
import os, signal
from typing import Any
import accelerate, lightning, torch
from torchdata.stateful_dataloader import StatefulDataLoader
import fastcass
from fastcass.torch import CassandraIterableDataset, DataLoader
table: fastcass.Table
loader: fastcass.Loader
accelerator: accelerate.Accelerator
epochs: int
resuming: bool
folder: str
password: str
path: str
"""


class Finding(NamedTuple):
    line: int
    code: str
    source: str
    message: str


def file_name(page):
    return "page_" + re.sub(r"\W", "_", page) + ".py"


def as_program(page):
    """Return a page's examples as one program, in which each is a function inside the one before.

    So an example sees the earlier names, may bind one to another type, and may use `async for`.
    """
    parts = [GIVEN]
    for depth, block in enumerate(python_blocks(page)):
        function = "async def example(model: Any, optimizer: Any) -> None:\n"
        parts.append(textwrap.indent(function + textwrap.indent(block, "    "), "    " * depth))
    return "".join(parts)


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    """The errors of one run of mypy with a cold cache, by file name."""
    folder = tmp_path_factory.mktemp("typing")
    shutil.copytree(PROGRAMS, folder, dirs_exist_ok=True)
    for page in PAGES_WITH_EXAMPLES:
        (folder / file_name(page)).write_text(as_program(page))
    (folder / "mypy.ini").write_text(CONFIGURATION)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--output", "json", "."],
        cwd=folder,
        env=os.environ | {"MYPYPATH": str(ROOT)},  # mypy cannot follow an editable install.
        capture_output=True,
        text=True,
    )
    # With 2, mypy stopped before it had checked every file.
    assert done.returncode in (0, 1), done.stdout + done.stderr
    assert not done.stderr

    found = defaultdict(list)
    for report in map(json.loads, done.stdout.strip().splitlines()):
        if report["severity"] == "error":
            name, line = report["file"], report["line"]
            source = (folder / name).read_text().splitlines()[line - 1].strip()
            found[name].append(Finding(line, report["code"], source, report["message"]))
    return found


def test_each_mistake_is_reported_on_its_line_and_nothing_else_is(findings):
    lines = (PROGRAMS / "mistakes.py").read_text().splitlines()
    expected = [
        (number, marked[1], line)
        for number, line in enumerate(lines, start=1)
        if (marked := re.search(r"# error: ([\w-]+)$", line))
    ]
    assert expected
    assert [(each.line, each.code, each.source) for each in findings["mistakes.py"]] == expected


def test_a_correct_program_is_accepted_and_its_types_are_known(findings):
    assert findings["correct.py"] == []


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES)
def test_the_examples_of_the_manual_are_accepted(page, findings):
    assert findings[file_name(page)] == []
