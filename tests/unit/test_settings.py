from pathlib import Path

import pytest

import fastcass
from fastcass._spec.settings import DEFINITIONS, Settings, variable
from fastcass.errors import ConfigError


def test_a_keyword_beats_the_table_which_beats_a_variable_which_beats_the_default(monkeypatch):
    def port(cluster=None, **settings):
        loader = fastcass.Loader(fastcass.Table("a.b", cluster=cluster), 1, **settings)
        return loader._runner.settings.port

    assert port() == 9042
    monkeypatch.setenv("FASTCASS_PORT", "1")
    cluster = fastcass.ClusterConfig(port=2)
    assert (port(), port(cluster), port(cluster, port=3)) == (1, 2, 3)


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("page_bytes", "64MB", 64_000_000),
        ("page_bytes", " 1.5 gib ", 3 << 29),
        ("page_bytes", "4m", 4 << 20),
        ("page_bytes", "1_000", 1000),
        ("queue_bytes", "", 256 << 20),
        ("max_rows_per_s", "50K", 50_000),
        ("max_bytes_per_s", "20 MB/s", 20_000_000),
        ("tls", " Yes", True),
        ("request_timeout", "500 ms", 0.5),
        ("consistency", " local-quorum", "LOCAL_QUORUM"),
        ("concurrency", " 8\r\n", 8),
        ("page_bytes", '"1 GiB"\r', 1 << 30),
        ("queue_bytes", '""', 256 << 20),
        ("max_bytes_per_s", "20MB/S", 20_000_000),
        ("cache_max_age", "2 Days", 172_800),
        ("local_dc", " 'Dc1' ", "Dc1"),
        ("hosts", '"a","[::1]:2"', (("a", None), ("::1", 2))),
        ("hosts", "a, b:1 ,", (("a", None), ("b", 1))),
        ("hosts", "::1,[fe80::1]:2", (("::1", None), ("fe80::1", 2))),
        ("hosts", "fe80::1%eth0 ::ffff:0:1", (("fe80::1%eth0", None), ("::ffff:0:1", None))),
    ],
)
def test_values_as_people_type_them(monkeypatch, name, typed, value):
    monkeypatch.setenv(variable(name), typed)
    assert getattr(Settings.resolve({}), name) == value


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("hosts", "10.0.0.1:9042:9042"),
        ("hosts", "fe80::1%eth0:9042"),
        ("page_bytes", "lots"),
        ("page_bytes", "1,5MB"),
        ("queue_bytes", "0"),
        ("concurrency", "2.5"),
        ("port", "70000"),
        ("request_timeout", "nan"),
        ("consistency", "ANY"),
        ("hosts", "db1:port"),
        ("hosts", "db1 9042"),
    ],
)
def test_a_bad_value_names_its_variable_or_keyword(monkeypatch, name, typed):
    with pytest.raises(ConfigError, match=f"^{name}='{typed}'.*give"):
        Settings.resolve({name: typed})
    monkeypatch.setenv(variable(name), typed)
    with pytest.raises(ConfigError, match=f"^{variable(name)}='{typed}'.*give"):
        Settings.resolve({})


def test_a_misspelt_keyword_suggests_the_right_one():
    with pytest.raises(ConfigError, match="Did you mean 'concurrency'"):
        fastcass.Loader(fastcass.Table("a.b"), 1, concurency=2)


def test_half_a_login_is_refused():
    with pytest.raises(ConfigError, match="FASTCASS_PASSWORD"):
        Settings.resolve({"username": "trainer"})


def test_passwords_stay_out_of_reprs_and_errors():
    cluster = fastcass.ClusterConfig("db", username="trainer", password="hunter2")
    loader = fastcass.Loader(fastcass.Table("a.b", cluster=cluster), 1)
    assert "hunter2" not in f"{cluster} {loader} {loader._runner.settings} {vars(loader._runner)}"
    for wrong in [{"password": b"hunter2"}, {"hosts": "cassandra://trainer:hunter2@db"}]:
        with pytest.raises(ConfigError) as refusal:
            fastcass.ClusterConfig(**wrong)
        assert "hunter2" not in str(refusal.value)


def test_the_manual_lists_each_setting_as_it_is_defined():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text().splitlines()
    assert [line for line in manual if line.startswith("| `FASTCASS_")] == [
        f"| `{variable(name)}` | {f'`{default}`' if default else 'unset'} | {meaning} |"
        for name, (_, default, meaning) in DEFINITIONS.items()
    ]


def test_given_hosts_beat_a_bundle_from_a_variable(monkeypatch):
    monkeypatch.setenv("FASTCASS_SECURE_CONNECT_BUNDLE", "/bundle.zip")
    assert Settings.resolve({}).secure_connect_bundle == "/bundle.zip"
    assert Settings.resolve({"hosts": "db"}).secure_connect_bundle is None


def test_a_password_keeps_its_quotes_and_spaces(monkeypatch):
    monkeypatch.setenv("FASTCASS_PASSWORD", '"a b" ')
    assert Settings.resolve({"username": "trainer"}).password == '"a b" '


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("FASTCASS_HOST", "Did you mean FASTCASS_HOSTS"),
        ("FASTCASS_PASWORD", "Did you mean FASTCASS_PASSWORD"),
        ("fastcass_port", "Did you mean FASTCASS_PORT"),
        ("FASTCASS_JAVAHOME", "Did you mean FASTCASS_JAVA_HOME"),
        ("FASTCASS_XYZ", "`fastcass settings` lists them"),
    ],
)
def test_a_misspelt_variable_gives_one_warning(monkeypatch, name, hint):
    monkeypatch.setattr("fastcass._spec.settings._warned_of", set())
    monkeypatch.setenv("FASTCASS_JAVA_HOME", "/java")
    monkeypatch.setenv(name, "hunter2")
    with pytest.warns(UserWarning, match=hint) as warned:
        assert Settings.resolve({}) == Settings.resolve({})
    assert len(warned) == 1
    assert "hunter2" not in str(warned[0].message)


def test_a_misspelt_argument_of_a_cluster_suggests_the_right_one():
    with pytest.raises(ConfigError, match=r"of ClusterConfig\. Did you mean 'username'"):
        fastcass.ClusterConfig("db", user="trainer")


def test_variables_are_read_when_the_loader_is_made(node, monkeypatch):
    table = fastcass.Table("ks.t", "id")
    monkeypatch.setenv("FASTCASS_HOSTS", node.address)
    loader = fastcass.Loader(table, 5000)
    monkeypatch.setenv("FASTCASS_HOSTS", "not:valid")
    assert [len(batch) for batch in loader] == [5000]
