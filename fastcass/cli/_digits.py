"""The demo's data and model."""

import time
from typing import Any, NamedTuple

import torch
from cassandra.concurrent import execute_concurrent_with_args
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from fastcass import Column, Table
from fastcass._util.progress import progress_bar
from fastcass.torch import DataLoader

_MAX_PIXEL = 16


class Result(NamedTuple):
    accuracy: float
    test_rows: int
    rows_per_s: float


def store(session: Any, cluster: str) -> tuple[Table, Table]:
    """Write a training table and a test table."""
    pixels, labels = load_digits(return_X_y=True)
    scaled = (pixels / _MAX_PIXEL).tolist()
    rows = list(zip(range(len(labels)), scaled, labels.tolist(), strict=True))
    parts = train_test_split(rows, test_size=0.2, stratify=labels, random_state=0)
    session.execute(
        "CREATE KEYSPACE demo "
        "WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}"
    )
    tables = []
    for name, part in zip(("demo.digits_train", "demo.digits_test"), parts, strict=True):
        session.execute(
            f"CREATE TABLE {name} (id int PRIMARY KEY, pixels vector<float, 64>, label int)"
        )
        insert = session.prepare(f"INSERT INTO {name} (id, pixels, label) VALUES (?, ?, ?)")
        execute_concurrent_with_args(session, insert, part)
        tables.append(Table(name, ["pixels", Column("label", dtype="int64")], cluster=cluster))
    return tables[0], tables[1]


def train_and_test(train: Table, test: Table, epochs: int) -> Result:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # For a model this small, more threads only compete with the server.
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.to(device).parameters(), lr=3e-3)

    trained, started = 0, time.perf_counter()
    with (
        DataLoader(train, batch_size=64, shuffle=True, device=device) as loader,
        progress_bar("Training", epochs, "epochs") as bar,
    ):
        for _ in range(epochs):
            for pixels, labels in loader:
                loss = torch.nn.functional.cross_entropy(model(pixels), labels)
                optimizer.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                optimizer.step()
            trained += loader.stats.rows
            bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
            bar.update(1)
    rows_per_s = trained / (time.perf_counter() - started)

    with torch.no_grad(), DataLoader(test, batch_size=256, device=device) as loader:
        right = sum(int((model(pixels).argmax(1) == labels).sum()) for pixels, labels in loader)
    return Result(right / loader.stats.rows, loader.stats.rows, rows_per_s)
