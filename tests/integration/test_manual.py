"""Runs each page's examples in order, with the names that a page takes for granted."""

import ast
import asyncio
import os
import signal
from functools import partial
from itertools import islice

import accelerate
import lightning
import pytest
import torch
from torchdata.stateful_dataloader import StatefulDataLoader

import fastcass
import fastcass.torch
from tests.support import events
from tests.support.example_model import Model
from tests.support.examples import digit_images, digit_rows
from tests.support.manual import PAGES, python_blocks

ELSEWHERE = ("docs/tensorflow.md", "docs/ray.md")  # Their own tests run them in other processes.
SLOW = ("docs/local-server.md",)


@pytest.fixture(scope="module")
def shop(db):
    db.session.execute(
        "CREATE KEYSPACE shop WITH replication = "
        "{'class': 'SimpleStrategy', 'replication_factor': 1}"
    )
    people = [(key, bytes(3072), 20 * key, 1.7, None, 1) for key in range(5)]
    for name, columns, rows in [
        ("samples", "features list<float>, label int", digit_rows()[:600]),
        ("photos", "image blob, label int", islice(digit_images(), 100)),
        ("people", "pixels blob, age int, height float, weight float, label int", people),
    ]:
        db.session.execute(f"CREATE TABLE shop.{name} (id int PRIMARY KEY, {columns})")
        names = ", ".join(column.split()[0] for column in columns.split(", "))
        db.insert(f"shop.{name}", f"id, {names}", rows)
    db.session.execute(f"CREATE TABLE shop.payments ({events.PAYMENTS})")
    db.insert("shop.payments", events.PAYMENT_COLUMNS, events.payment_rows(600))
    db.session.execute(f"CREATE TABLE shop.readings ({events.READINGS})")
    db.insert("shop.readings", "sensor, day, at, level", events.reading_rows(sensors=2, days=3))


def given(page):
    table, model = fastcass.Table("shop.samples", ["features", "label"]), Model()
    names = {"fastcass": fastcass, "torch": torch, "os": os, "signal": signal, "table": table}
    if page == "docs/production.md":
        return names | {"password": "s3cret"}
    if page == "docs/resume.md":
        return names | {"model": model, "loader": fastcass.Loader(table, 9), "path": "saved.pt"}
    if page == "docs/trainers.md":
        names |= {name: getattr(fastcass.torch, name) for name in fastcass.torch.__all__}
        names |= {"lightning": lightning, "StatefulDataLoader": StatefulDataLoader}
        names |= {"model": model, "optimizer": model.configure_optimizers(), "path": None}
        return names | {"accelerator": accelerate.Accelerator(), "resuming": False, "epochs": 1}
    return names


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page in SLOW))
        for page in PAGES
        if page not in ELSEWHERE and python_blocks(page)
    ],
)
def test_the_examples_run(page, db, shop, monkeypatch, tmp_path):
    monkeypatch.setenv("FASTCASS_HOSTS", db.address)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lightning, "Trainer", partial(lightning.Trainer, logger=False))
    names = given(page)
    for block in python_blocks(page):
        block = block.replace("db1,db2", db.address)
        if not torch.cuda.is_available():
            block = block.replace('device="cuda"', 'device="cpu"')
        code = compile(block, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if (awaitable := eval(code, names)) is not None:
            asyncio.run(awaitable)
