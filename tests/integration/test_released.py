"""Orders, states and caches are what they were when they were released, on a real node."""

import json

import pytest

from tests.support import released, released_2
from tests.support.manual import ROOT

SAMPLE = json.loads((ROOT / "tests/samples/released-1.json").read_text())
SAMPLE_2 = json.loads((ROOT / "tests/samples/released-2.json").read_text())


@pytest.fixture(scope="module")
def tables(db):
    return released.create_tables(db.session, db.address)


@pytest.mark.parametrize("name", SAMPLE["orders"])
def test_whole_epochs_keep_their_order(tables, name):
    assert released.orders(tables, name) == SAMPLE["orders"][name]


@pytest.mark.parametrize("name", SAMPLE["states"])
def test_stored_states_resume_as_they_did(tables, name):
    assert released.after(tables, name, SAMPLE["states"][name]) == SAMPLE["after"][name]


@pytest.mark.parametrize("name", SAMPLE["caches"])
def test_a_cache_is_looked_for_under_the_same_names(tables, name, tmp_path):
    assert released.cached_files(tables, name, tmp_path) == SAMPLE["caches"][name]


@pytest.mark.parametrize("name", SAMPLE_2)
def test_stable_orders_mixes_and_states_of_format_2_are_as_they_were(tables, name):
    sample = SAMPLE_2[name]
    assert released_2.orders(tables, name) == sample["orders"]
    assert released_2.after(tables, name, sample["states"]) == sample["after"]
