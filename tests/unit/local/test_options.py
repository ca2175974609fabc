"""Versions, cassandra.yaml options and TLS files, up to the point where Java would run."""

import json

import psutil
import pytest
from click.testing import CliRunner

from fastcass.cli import main
from fastcass.errors import ConfigError, LocalServerError
from fastcass.local import LocalCassandra, ServerTLS
from fastcass.local._versions import exact_release
from tests.support.certificates import write_certificates


@pytest.fixture
def files(tmp_path):
    return write_certificates(tmp_path / "certificates")


@pytest.mark.parametrize(
    ("version", "release"), [("5.0", "5.0.9"), ("4.1", "4.1.10"), ("4.1.7", "4.1.7")]
)
def test_versions_name_releases(version, release):
    assert exact_release(version) == release


@pytest.mark.parametrize(
    "wrong",
    [
        {"nodes": 0},
        {"nodes": "3"},
        {"version": 5.0},
        {"version": "4.0.13"},
        {"version": "5.0.x"},
        {"tls": True},
        {"options": ["num_tokens"]},
        {"options": {"num_tokens": {1}}},
        {"options": {"num_tokens": 0}, "nodes": 2},
        {"options": {"initial_token": "0"}, "nodes": 2},
        {"options": {"partitioner": "OrderPreservingPartitioner"}, "nodes": 2},
    ],
)
def test_wrong_arguments_are_named(wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        LocalCassandra(port=0, **wrong)


@pytest.mark.parametrize(
    "name",
    [
        "listen_address",
        "listen_interface",
        "listen_on_broadcast_address",
        "broadcast_address",
        "rpc_address",
        "rpc_interface",
        "seed_provider",
        "seed_provider.parameters",
        "jmx_server_options",
        "native_transport_port",
        "storage_port",
        "authenticator",
        "client_encryption_options",
        "<<",
    ],
)
def test_options_cannot_move_the_server(name):
    with pytest.raises(ConfigError, match=name):
        LocalCassandra(port=0, options={name: "127.0.0.9"})


def test_command_line_options_replace_defaults(listening, folder):
    options = ["num_tokens=1", "auto_snapshot=true", "commitlog_sync_period=5s"]
    arguments = [f"--directory={folder}", "--port=0", *(f"--option={each}" for each in options)]
    assert CliRunner().invoke(main, ["server", "start", *arguments]).exit_code == 0
    written = json.loads((folder / "generated" / "cassandra.yaml").read_text())
    assert [written[each.partition("=")[0]] for each in options] == [1, True, "5s"]
    assert written["materialized_views_enabled"] is True


def test_a_running_server_keeps_the_heap_and_release_of_the_command(listening, folder, tmp_path):
    (jar := tmp_path / "cache/cassandra-5.0.5/all.jar").parent.mkdir()
    jar.touch()
    arguments = [f"--directory={folder}", "--port=0", "--nodes=2", "--version=5.0.5", "--heap=2G"]
    assert CliRunner().invoke(main, ["server", "start", *arguments]).exit_code == 0
    server = LocalCassandra(2, directory=folder, port=0)
    port = server.port
    server.nodes[1].stop()
    again = LocalCassandra(2, directory=folder, port=port ^ 1, heap="512M").start()
    assert again.port == port
    for node in again.nodes:
        assert {"-Xmx2G", str(jar)} <= set(psutil.Process(node.pid).cmdline())


@pytest.mark.parametrize(
    ("argument", "message"), [("--option=x", "KEY=VALUE"), (f"--tls-key={__file__}", "needs both")]
)
def test_incomplete_arguments_are_usage_errors(folder, argument, message):
    arguments = ["server", "start", f"--directory={folder}", "--port=0", argument]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2
    assert message in result.output


def test_running_server_must_match_on_options_and_tls(listening, folder, files):
    with LocalCassandra(directory=folder, port=0):
        with pytest.raises(LocalServerError, match="other options"):
            LocalCassandra(directory=folder, port=0, options={"num_tokens": 1}).start()
        with pytest.raises(LocalServerError, match="other TLS settings"):
            LocalCassandra(directory=folder, port=0, tls=files.server_tls()).start()


def test_running_server_refuses_other_tls_files(listening, folder, files, tmp_path):
    other = write_certificates(tmp_path / "other")
    with LocalCassandra(directory=folder, port=0, tls=files.server_tls()) as server:
        assert (
            LocalCassandra(directory=folder, port=0, tls=files.server_tls()).start().pid
            == server.pid
        )
        with pytest.raises(LocalServerError, match="other TLS settings"):
            LocalCassandra(directory=folder, port=0, tls=other.server_tls()).start()


def test_unusable_tls_files_are_named(folder, files):
    mistakes = {
        "cert_file .* cannot be read": ServerTLS(folder / "absent", files.server_key),
        "key_file .* PKCS#8": ServerTLS(files.server_cert, files.server_cert),
        "not a pair": ServerTLS(files.server_cert, files.client_key),
        "client_ca_file .* no PEM": ServerTLS(
            files.server_cert, files.server_key, files.client_key
        ),
    }
    for message, tls in mistakes.items():
        with pytest.raises(ConfigError, match=message):
            LocalCassandra(directory=folder, port=0, tls=tls).start()


def test_copy_of_the_key_is_private_and_goes_when_unused(listening, folder, files):
    key = folder / "tls" / "identity.pem"
    with LocalCassandra(directory=folder, port=0, tls=files.server_tls()):
        assert key.stat().st_mode & 0o077 == 0
    with LocalCassandra(directory=folder, port=0):
        assert not key.exists()
