"""Snapshots of the benchmark's tables, which are taken once and kept."""

import logging
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

import fastcass
from bench.harness.load import comment, create_table, fill, seal
from bench.harness.workloads import SEED, WORKLOADS, Workload
from fastcass.local import LocalCassandra
from fastcass.local._operations import compact, flush

FOLDER = user_cache_path("fastcass") / "bench-snapshots"
OVERLAPPING = replace(WORKLOADS["tabular"], name="overlapping")
UPDATED_SHARE, DELETED_ROWS = 0.25, 2000  # In each of its three later files.

_log = logging.getLogger(__name__)


def compacted(server: LocalCassandra, workload: Workload) -> Path:
    folder = _folder_of(server, workload)
    if not folder.exists():
        _log.info("Compacting %s", workload.name)
        compact(server, workload.keyspace, workload.name)
        _keep(server, workload, folder)
    return folder


def overlapping(server: LocalCassandra) -> Path:
    """The tabular rows in one file, and updates and deletes of random rows in three more."""
    workload, random = OVERLAPPING, np.random.default_rng(SEED)
    with server.connect() as session:
        if comment(session, workload) != seal(workload):
            _log.info("Writing %s", workload.name)
            session.execute(f"DROP TABLE IF EXISTS {workload.table_name}", timeout=60)
            kept_apart = "{'class': 'SizeTieredCompactionStrategy', 'enabled': false}"
            session.execute(f"{create_table(workload)} WITH compaction = {kept_apart}")
            fill(session, workload)
            flush(server, workload.keyspace)
            compact(server, workload.keyspace, workload.name)
            delete = session.prepare(f"DELETE FROM {workload.table_name} WHERE id IN ?")
            for _ in range(3):
                ids = random.permutation(workload.rows).astype("int32")
                updated = ids[ids >= 3 * DELETED_ROWS][: int(UPDATED_SHARE * workload.rows)]
                changes = {
                    "id": updated,
                    "f00": random.random(len(updated), "float32"),
                    "label": updated % 10,
                }
                fastcass.write(
                    workload.table_name, changes, if_exists="upsert", cluster=server.address
                )
                for some in random.choice(3 * DELETED_ROWS, (DELETED_ROWS // 20, 20)).tolist():
                    session.execute(delete, [some])
                flush(server, workload.keyspace)
            session.execute(f"ALTER TABLE {workload.table_name} WITH comment = '{seal(workload)}'")
    if not (folder := _folder_of(server, workload)).exists():
        _keep(server, workload, folder)
    return folder


def as_replicas(folder: Path) -> list[Path]:
    """Three nodes that hold the same rows have the same compacted file, so two links stand in."""
    others = [folder.with_name(f"{folder.name}-replica{number}") for number in (2, 3)]
    for other in others:
        if not other.exists():
            shutil.copytree(folder, other, copy_function=os.link)
    return [folder, *others]


def _folder_of(server: LocalCassandra, workload: Workload) -> Path:
    with server.connect() as session:
        table = session.execute(
            "SELECT id FROM system_schema.tables WHERE keyspace_name = %s AND table_name = %s",
            [workload.keyspace, workload.name],
        ).one()
    return FOLDER / f"{workload.name}-{table.id.hex}"


def _keep(server: LocalCassandra, workload: Workload, folder: Path) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    shutil.move(str(server.snapshot(workload.table_name)), folder)
