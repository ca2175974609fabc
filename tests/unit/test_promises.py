"""What is released keeps working. A line of the sample may gain optional arguments, and no more."""

import pickle
import pkgutil
import re
import subprocess
import sys

import pytest

import fastcass
from tests.support.manual import PAGES, ROOT

PUBLIC = ["fastcass"] + [
    f"fastcass.{module.name}"
    for module in pkgutil.iter_modules(fastcass.__path__)
    if not module.name.startswith("_")
]
PROMISED = (ROOT / "tests/samples/api.txt").read_text().splitlines()


def listed(*modules):
    command = [sys.executable, "-m", "tests.support.api", *modules]
    return subprocess.check_output(command, cwd=ROOT, text=True).splitlines()


def test_the_public_names_and_their_signatures_are_those_promised():
    apart = "fastcass.tensorflow"  # It can crash in one process with torch.
    assert listed(*(name for name in PUBLIC if name != apart)) + listed(apart) == PROMISED


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/reference.md").read_text()
    names = {re.match(r"[\w.]+", line)[0] for line in PROMISED if line.startswith("fastcass.")}
    missing = {name for name in names if not re.search(rf"\b{name.split('.')[-1]}\b", reference)}
    assert {
        name for name in missing if not re.search(r"(Checkpointing|Trainer\w*)\.", name)
    } == set()


@pytest.mark.parametrize("page", [*PAGES, "CONTRIBUTING.md"])
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([\w-]+))?\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_a_table_pickled_by_the_first_release_loads():
    stored = pickle.loads((ROOT / "tests/samples/table-1.pickle").read_bytes())
    cluster = fastcass.ClusterConfig(
        "db1,db2:9142", username="trainer", password="secret", local_dc="eu"
    )
    columns = {
        "x": fastcass.Column("pixels", dtype="uint8", shape=(3, 2)),
        "t": fastcass.Column("tokens", pad_to=4),
        "s": fastcass.Stack(["a", "b"], fill=0),
    }
    table = fastcass.Table(
        "shop.samples", columns, where="day = ?", params=[3], nulls="mask", cluster=cluster
    )
    assert stored == [
        table.split([0.75, 0.25], seed=2)[1],
        fastcass.RangeShards("day", [1]),
        fastcass.CompositeShards("day", [1, 2]),
    ]
