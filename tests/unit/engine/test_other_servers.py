"""What is known of Astra, ScyllaDB and Amazon Keyspaces, played by scripted endpoints."""

import json
import re
import ssl
import threading
import zipfile
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme

import fastcass
from fastcass.errors import ClusterError, ConfigError
from tests.support.certificates import bare_authority
from tests.support.encoding import RESULT, int32, rows_body
from tests.support.epochs import flat
from tests.support.scripted import Answer, ScriptedNode, ScriptedTable, error

ALL = list(range(5000))


@contextmanager
def cloud(folder, certified_name):
    """A metadata service, and one TLS port behind which the server name picks the node."""
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(context)
    authority.issue_cert(certified_name).configure_cert(context)
    names = []
    context.sni_callback = lambda connection, name, _: names.append(name)

    class Metadata(BaseHTTPRequestHandler):
        def do_GET(self):
            contact = {"local_dc": "dc1", "contact_points": [str(node.host_id)]}
            self.send_response(200)
            self.end_headers()
            proxy = {"sni_proxy_address": node.address}
            self.wfile.write(json.dumps({"contact_info": contact | proxy}).encode())

    table = ScriptedTable.counting(5000)
    with (
        ScriptedNode(table, tls=context) as node,
        HTTPServer(("127.0.0.1", 0), Metadata) as service,
    ):
        service.socket = context.wrap_socket(service.socket, server_side=True)
        threading.Thread(target=service.handle_request, daemon=True).start()
        client = authority.issue_cert("client.test")
        with zipfile.ZipFile(folder / "bundle.zip", "w") as bundle:
            bundle.writestr(
                "config.json", json.dumps({"host": "127.0.0.1", "port": service.server_port})
            )
            bundle.writestr("ca.crt", authority.cert_pem.bytes())
            bundle.writestr("cert", client.cert_chain_pems[0].bytes())
            bundle.writestr("key", client.private_key_pem.bytes())
        config = fastcass.ClusterConfig(secure_connect_bundle=folder / "bundle.zip")
        yield fastcass.Table("ks.t", "id", cluster=config), node, names


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_bundle_reaches_a_node_by_its_id_and_checks_the_proxys_name(tmp_path):
    with cloud(tmp_path, "127.0.0.1") as (table, node, names):
        assert table.read().tolist() == ALL
        assert set(names) - {None} == {str(node.host_id)}
    with (
        cloud(tmp_path, "other.test") as (table, _, _),
        pytest.raises(ClusterError, match="not valid"),
    ):
        table.read()


def test_a_file_that_is_no_bundle_is_named(tmp_path):
    (tmp_path / "notes.zip").write_text("no zip")
    with pytest.raises(ClusterError, match=r"notes\.zip"):
        fastcass.Table("ks.t").read(secure_connect_bundle=tmp_path / "notes.zip")


def test_scylla_is_asked_to_bypass_its_cache(node, ids):
    assert ids.read().tolist() == ALL
    assert not any("BYPASS" in request.text for request in node.requests)
    node.extra_local_columns = ["supported_features"]
    assert ids.read().tolist() == ALL
    assert node.requests[-1].text.endswith(" BYPASS CACHE")


def test_a_server_without_peers_v2_is_asked_for_peers(node, ids):
    answer, asked = node._answer, []

    def old_server(opcode, body, *rest):
        asked.append(body)
        return (
            error(0x2200, "no such table") if b"peers_v2" in body else answer(opcode, body, *rest)
        )

    node._answer = old_server
    assert ids.read().tolist() == ALL
    assert any(body.endswith(b"system.peers") for body in asked)


def test_a_server_without_distinct_is_probed_by_its_rows(node, ids):
    answer, system_table, refused = node._answer, node._system_table, []

    def clustered(text):
        columns, rows = system_table(text)
        if "system_schema.columns" in text:
            rows[1][1:3] = b"clustering", bytes(4)
        return columns, rows

    def without_distinct(opcode, body, *rest):
        if b"DISTINCT" not in body:
            return answer(opcode, body, *rest)
        refused.append(body)
        return error(0x2200, "DISTINCT is not yet supported")

    node._system_table, node._answer = clustered, without_distinct
    assert ids.read().tolist() == ALL
    assert refused


def refusing(node, words, refusal):
    """Make `node` refuse to prepare statements that hold `words`."""
    answer = node._answer
    node._answer = lambda opcode, body, *rest: (
        refusal if re.search(words, body) else answer(opcode, body, *rest)
    )


def test_a_server_that_selects_no_literals_is_asked_which_keys_it_has(node):
    present = [5, 70]

    def by_key(request):
        if "token(" in request.text:
            return None
        keys = [int.from_bytes(value) for value in request.values] or present
        return Answer(RESULT, rows_body([("id", "int")], [[int32(key)] for key in keys]))

    refusing(node, rb"SELECT \(int\)", error(0x2000, "no viable alternative at input '('"))
    node.script = by_key
    table = fastcass.Table("ks.t", "id", where="id IN (5, 70, 900)", cluster=node.address)
    loader = fastcass.Loader(table, 10)
    assert sorted(flat(loader)) == [5, 70]
    present.append(900)
    assert sorted(flat(loader)) == [5, 70, 900]


@pytest.mark.parametrize(
    ("table", "options"),
    [({"where": "id > 5"}, {}), ({}, {"sharding": fastcass.RangeShards("id", [5])})],
    ids=["where", "sharding"],
)
def test_a_server_that_mixes_no_token_with_its_key_gets_a_remedy(node, ids, table, options):
    words = 'Columns "id" cannot be restricted by both a normal relation and a token relation'
    refusing(node, rb'AND "?id"? [<>]', error(0x2200, words))
    loader = fastcass.Loader(replace(ids, allow_filtering=True, **table), 10, **options)
    with pytest.raises(ConfigError, match=r"partition key \(id\).*= or IN.*Shard by hash"):
        list(loader)


def test_a_ca_from_plain_openssl_is_trusted_also_under_the_defaults_of_python_3_13(
    tmp_path, monkeypatch
):
    def strict_context(usual=ssl.create_default_context, **options):
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    ca_file, context = bare_authority(tmp_path)
    with ScriptedNode(ScriptedTable.counting(5000), tls=context) as node:
        table = fastcass.Table("ks.t", "id", cluster=node.address)
        assert table.read(tls_ca_file=ca_file).tolist() == ALL
        with pytest.raises(ClusterError, match="not valid for"):
            table.read(tls_ca_file=ca_file, tls_server_name="other.test")


def test_hosts_beside_a_tables_bundle_are_refused(ids, tmp_path):
    table = replace(ids, cluster=fastcass.ClusterConfig(secure_connect_bundle=tmp_path / "b.zip"))
    with pytest.raises(ConfigError, match=r"hosts= cannot be used.*secure_connect_bundle"):
        fastcass.Loader(table, 10, hosts="127.0.0.1")


def test_only_the_first_warning_of_a_node_is_shown_however_often_it_is_read(caplog, monkeypatch):
    def with_a_warning(request):
        answer = node.page(request)
        return answer._replace(flags=0x08, body=b"\x00\x01\x00\x04dead" + answer.body)

    monkeypatch.setattr("fastcass._sources.cassandra.node._have_warned", set())
    with ScriptedNode(ScriptedTable.counting(10)) as node:
        node.script = with_a_warning
        for _ in range(2):
            fastcass.Table("ks.t", "id", cluster=node.address).read()
    assert [each.levelname for each in caplog.records if "dead" in each.message] == ["WARNING"]
