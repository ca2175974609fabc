"""Misspelt keywords are refused, and the types and the help of keywords match their definitions."""

import inspect
import re
from dataclasses import fields
from functools import partial
from typing import get_args, get_type_hints, is_typeddict

import pytest

import fastcass
from fastcass._cql.messages import CONSISTENCY_LEVELS
from fastcass._spec import options
from fastcass._spec.settings import Consistency, SettingKeywords, Settings
from fastcass.errors import ConfigError
from fastcass.torch import CassandraDataset, CassandraIterableDataset, DataLoader, _iterable

TABLE = fastcass.Table("a.b")
SETTINGS = {setting.name for setting in fields(Settings)}
OPTIONS = {option.name for option in fields(options.LoaderOptions)}


@pytest.mark.parametrize(
    ("make", "wrong", "right"),
    [
        (partial(fastcass.Loader, TABLE, 1), "shufle", "shuffle"),
        (partial(DataLoader, TABLE), "num_worker", "num_workers"),
        (partial(DataLoader, TABLE), "devise", "device"),
        (partial(DataLoader, TABLE), "pagebytes", "page_bytes"),
        (partial(CassandraIterableDataset, TABLE), "batchsize", "batch_size"),
        (partial(CassandraDataset, TABLE), "key", "keys"),
        (partial(fastcass.write, "a.b", {}), "if_exist", "if_exists"),
        (partial(fastcass.Table, "a.b"), "column", "columns"),
        (partial(fastcass.Table, "a.b"), "hosts", "cluster"),
        (partial(fastcass.Column, "x"), "Dtype", "dtype"),
        (partial(fastcass.Stack, ["x"]), "fil", "fill"),
    ],
)
def test_a_misspelt_keyword_suggests_the_nearest(make, wrong, right):
    with pytest.raises(ConfigError, match=f"'{wrong}' is no argument.*Did you mean '{right}'"):
        make(**{wrong: 1})


def test_the_typed_settings_are_the_settings():
    assert set(SettingKeywords.__annotations__) == SETTINGS


def test_the_typed_consistency_levels_are_those_of_the_protocol():
    assert set(get_args(Consistency)) == set(CONSISTENCY_LEVELS)


def test_the_typed_options_are_the_options():
    members = [*vars(options).values(), *vars(_iterable).values()]
    typed = {name for group in filter(is_typeddict, members) for name in group.__annotations__}
    # Every loader has `batch_size` as a parameter of its own.
    assert typed - SETTINGS == OPTIONS - {"batch_size"}


def parameters(cls):
    found = inspect.signature(cls).parameters.values()
    return {each.name for each in found if each.kind is not each.VAR_KEYWORD}


@pytest.mark.parametrize(
    ("cls", "keywords"),
    [
        (fastcass.Loader, SETTINGS),
        (CassandraIterableDataset, SETTINGS),
        (DataLoader, SETTINGS | OPTIONS),
    ],
    ids=["Loader", "CassandraIterableDataset", "DataLoader"],
)
def test_help_describes_each_argument_once(cls, keywords):
    section = re.search(r"^Args:\n(.*?)\n\n", cls.__doc__, re.M | re.S)[1]
    described = re.findall(r"^    (\w+): \S", section, re.M)
    assert sorted(described) == sorted(parameters(cls) | keywords)


@pytest.mark.parametrize("public", [fastcass.Table, fastcass.ClusterConfig, fastcass.write])
def test_tools_can_evaluate_the_annotations(public):
    assert get_type_hints(public)
