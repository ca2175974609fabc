"""A backup that the real Medusa makes, in an environment of its own."""

import json
import shutil
import subprocess
import sys

import pytest
from platformdirs import user_cache_path
from uv import find_uv_bin

from fastcass import Table
from fastcass.errors import DataError
from fastcass.local._operations import flush
from tests.support.database import Database
from tests.support.histories import raw_rows

MEDUSA = "cassandra-medusa==0.31.0"

# The local server has no JMX port, so this stands in for nodetool.
NODETOOL = """#!{python}
import sys
from fastcass.local import LocalCassandra, _operations
if "snapshot" in sys.argv:
    server = LocalCassandra(directory={directory!r}, port=0)
    _operations._run(server, "take a snapshot", ["snapshot", sys.argv[-1]])
"""
CONFIG = """
[cassandra]
config_file = {folder}/cassandra.yaml
nodetool_executable = {folder}/nodetool
resolve_ip_addresses = False
[storage]
storage_provider = local
base_path = {folder}
bucket_name = bucket
prefix = cluster1
fqdn = 127.0.0.1
"""


def back_up(server, folder, name):
    home = user_cache_path("fastcass") / f"test-{MEDUSA}"
    if not (home / "bin/medusa").exists():
        subprocess.run(
            [find_uv_bin(), "venv", "--clear", "--python", sys.executable, home], check=True
        )
        subprocess.run(
            [find_uv_bin(), "pip", "install", "--python", home / "bin/python", MEDUSA], check=True
        )
    storage = next(server.directory.rglob("commitlog")).parent
    options = {
        "data_file_directories": [str(storage / "data")],
        "native_transport_port": server.port,
    }
    options |= {f"{each}_directory": str(storage / each) for each in ("commitlog", "saved_caches")}
    options |= {"listen_address": server.host, "rpc_address": server.host}
    (folder / "cassandra.yaml").write_text(json.dumps(options))
    (folder / "nodetool").write_text(
        NODETOOL.format(python=sys.executable, directory=str(server.directory))
    )
    (folder / "nodetool").chmod(0o700)
    (folder / "medusa.ini").write_text(CONFIG.format(folder=folder))
    command = [
        home / "bin/medusa",
        "--config-file",
        folder / "medusa.ini",
        "backup",
        "--backup-name",
        name,
    ]
    subprocess.run(command, check=True, cwd=folder)
    return folder / f"bucket/cluster1/index/backup_index/{name}"


def split_between_two_nodes(index):
    """Give half of the ring to a second node, whose files are the same."""
    for path in list(index.iterdir()):
        text = path.read_text().replace("127.0.0.1", "second")
        path.with_name(path.name.replace("127.0.0.1", "second")).write_text(text)
    shutil.copytree(index.parents[2] / "127.0.0.1", index.parents[2] / "second")
    tokens = {"127.0.0.1": [-(2**62), 2**62], "second": [0]}
    for path in index.glob("tokenmap_*"):
        path.write_text(json.dumps({n: {"tokens": own, "dc": "dc1"} for n, own in tokens.items()}))


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_backup_gives_the_rows_of_its_time_from_one_replica_each(cassandra, tmp_path):
    with cassandra() as server, server.connect() as session:
        db = Database(server.address, session)
        session.execute("CREATE TYPE test.spot (x int)")
        name = db.create("k int PRIMARY KEY, v int, s spot", "k, v", [(k, k) for k in range(400)])
        flush(server, "test")
        session.execute(f"ALTER TABLE {name} DROP v")
        session.execute(f"ALTER TABLE {name} ADD v int")
        session.execute(f"UPDATE {name} USING TTL 9999 SET v = -1, s.x = 2 WHERE k = 7")
        monday, on_monday = back_up(server, tmp_path, "monday"), raw_rows(db.table(name))
        session.execute(f"DELETE FROM {name} WHERE k = 9")
        tuesday, on_tuesday = back_up(server, tmp_path, "tuesday"), raw_rows(db.table(name))
    assert raw_rows(Table(name, snapshot=monday), shards=3) == on_monday != on_tuesday
    assert raw_rows(Table(name, snapshot=tuesday)) == on_tuesday

    split_between_two_nodes(tuesday)
    assert raw_rows(Table(name, snapshot=tuesday), shards=3) == on_tuesday
    manifest = json.loads((tuesday / "manifest_second.json").read_text())
    (tuesday / "manifest_second.json").write_text(
        json.dumps([s for s in manifest if s["keyspace"] != "test"])
    )
    with pytest.warns(UserWarning, match="only a part"):  # The first node's copies are not used.
        assert 250 < Table(name, snapshot=tuesday).count() < 350
    next(tuesday.glob("finished_second_*")).unlink()
    with pytest.raises(DataError, match="has not finished on second"):
        Table(name, snapshot=tuesday).count()
