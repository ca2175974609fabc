"""Runs the examples in the package's docstrings as doctests, against a real node.

An example may use the names `fastcass`, `np`, `torch`, `lightning`, `model` and `table`. It runs
in an empty folder, and `FASTCASS_HOSTS` names the node.
"""

import ast
import doctest
import inspect
import pkgutil
import re

import lightning
import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState

import fastcass
from tests.integration import test_ray
from tests.support.events import READINGS, reading_rows
from tests.support.example_model import Model
from tests.support.isolated import run_python
from tests.support.manual import ROOT

home = test_ray.home  # The fixture that keeps Ray on this machine.

TENSORFLOW = "fastcass.tensorflow."
RAY = "fastcass.ray."
STARTS_A_SERVER = "fastcass.local._server.LocalCassandra"

# Patterns of the public names that need no example, and why.
EXEMPT = {
    r".*\.close": "The examples call it through `with`.",
    r"fastcass\.local\.\w+\.(start|stop|connect)": "The example of `LocalCassandra` covers them.",
    r"fastcass\.(Ragged|Padded)\.\w+": "The example of each class covers its rows.",
    r"fastcass\.transformers\.Trainer(Mixin)?\.\w+": "They override those of Hugging Face.",
    r"fastcass\.errors\.\w+Error": "Each is caught as in the example of `Error`.",
    r"fastcass\.lightning\.Checkpointing\.on_\w+": "Only Lightning calls these hooks.",
}

# For the adapters that are imported only in a process of their own.
SCRIPT = """
import contextlib, doctest, os, sys
import numpy as np
import fastcass

os.chdir(os.path.dirname(__file__))
table = fastcass.Table("shop.samples", ["features", "label"])
names = {"fastcass": fastcass, "np": np, "table": table}
with contextlib.redirect_stdout(sys.stderr):
    results = doctest.testfile("example.txt", module_relative=False, globs=names)
sys.exit(results.failed > 0 or results.attempted == 0)
"""


def docstrings(node, name):
    """Yield the dotted name and the docstring of a syntax tree's node, and of all inside it."""
    if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        name = f"{name}.{node.name}"
    if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        yield name, ast.get_docstring(node) or ""
    for child in ast.iter_child_nodes(node):
        yield from docstrings(child, name)


def find_examples():
    """Return the docstrings that have an example, by name. No module is imported to find them."""
    found = {}
    for path in sorted(ROOT.glob("fastcass/**/*.py")):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        tree = ast.parse(path.read_text())
        found |= {name: text for name, text in docstrings(tree, module) if ">>>" in text}
    return found


EXAMPLES = find_examples()


@pytest.fixture(scope="module")
def shop(db):
    """The keyspace `shop`. The manual's tests make one too, on the same node, before or after."""
    db.session.execute("DROP KEYSPACE IF EXISTS shop")
    db.session.execute(
        "CREATE KEYSPACE shop WITH replication = "
        "{'class': 'SimpleStrategy', 'replication_factor': 1}"
    )
    db.session.execute(
        "CREATE TABLE shop.samples (id int PRIMARY KEY, features frozen<list<float>>, label int)"
    )
    features = np.random.default_rng(0).random((600, 64)).tolist()
    rows = [(key, features[key], key % 10) for key in range(600)]
    db.insert("shop.samples", "id, features, label", rows)
    db.session.execute(f"CREATE TABLE shop.readings ({READINGS})")
    db.insert("shop.readings", "sensor, day, at, level", reading_rows(sensors=2, days=3))
    yield
    db.session.execute("DROP KEYSPACE shop")


@pytest.fixture
def names(db, shop, monkeypatch, tmp_path):
    monkeypatch.setenv("FASTCASS_HOSTS", db.address)
    monkeypatch.chdir(tmp_path)
    table = fastcass.Table("shop.samples", ["features", "label"])
    modules = {"fastcass": fastcass, "np": np, "torch": torch, "lightning": lightning}
    # Accelerate keeps the first choice of device for the whole process.
    AcceleratorState._reset_state(reset_partial_state=True)
    yield modules | {"model": Model(), "table": table}
    AcceleratorState._reset_state(reset_partial_state=True)


def write_script(name, folder):
    (folder / "example.txt").write_text(EXAMPLES[name])
    (folder / "example.py").write_text(SCRIPT)
    return folder / "example.py"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * name.startswith(STARTS_A_SERVER))
        for name in EXAMPLES
        if not name.startswith((TENSORFLOW, RAY))
    ],
)
def test_an_example_runs(name, names):
    test = doctest.DocTestParser().get_doctest(EXAMPLES[name], names, name, None, None)
    report = []
    results = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    assert results.attempted > 0
    assert results.failed == 0, "".join(report)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in EXAMPLES if name.startswith(TENSORFLOW)])
def test_a_tensorflow_example_runs(name, db, shop, tmp_path):
    run_python([write_script(name, tmp_path)], db.address)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in EXAMPLES if name.startswith(RAY)])
def test_a_ray_example_runs(name, db, shop, home):
    test_ray.run(home, test_ray.JOB, write_script(name, home), FASTCASS_HOSTS=db.address)


def public_names():
    """Return the classes, functions and methods of api.txt, which a test keeps like `__all__`."""
    promised = (ROOT / "tests/samples/api.txt").read_text()
    return re.findall(r"^(fastcass\.[\w.]+)(?:\(| is a )", promised, re.M)


def has_example(public):
    if public.startswith((TENSORFLOW, RAY)):
        adapter, _, function = public.rpartition(".")
        return any(name.startswith(adapter) and name.endswith(f".{function}") for name in EXAMPLES)
    value = pkgutil.resolve_name(public)
    # A method that overrides another shows that one's docstring. A class needs its own.
    text = value.__doc__ if inspect.isclass(value) else inspect.getdoc(value)
    return ">>>" in (text or "")


def test_every_public_class_function_and_method_has_an_example():
    lacking = [name for name in public_names() if not has_example(name)]
    assert [name for name in lacking if not re.fullmatch("|".join(EXEMPT), name)] == []
    unused = [each for each in EXEMPT if not any(re.fullmatch(each, name) for name in lacking)]
    assert unused == []
