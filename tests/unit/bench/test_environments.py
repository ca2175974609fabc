from zipfile import ZipFile

import pytest

from bench.harness import environments
from bench.harness.timing import BenchError


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """Those of uv, which really makes the environment, and is kept from any index."""
    seen, uv = [], environments._uv
    monkeypatch.setattr(environments, "FOLDER", tmp_path)
    monkeypatch.setattr(environments, "_NEEDED_BY_THE_BENCHMARK", ("--no-index",))
    monkeypatch.setattr(environments, "_uv", lambda *words: seen.append(words[0]) or uv(*words))
    return seen


@pytest.fixture
def wheel(tmp_path):
    path = tmp_path / "peer-1.5-py3-none-any.whl"
    with ZipFile(path, "w") as archive:
        archive.writestr(
            "peer-1.5.dist-info/METADATA", "Metadata-Version: 2.1\nName: peer\nVersion: 1.5"
        )
        archive.writestr("peer-1.5.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("peer-1.5.dist-info/RECORD", "")
    return str(path)


def test_an_environment_is_made_once(commands, wheel):
    python = environments.environment("peer", [wheel])
    assert environments.versions(python) == {"peer": "1.5"}
    assert environments.environment("peer", [wheel]) == python
    assert commands.count("venv") == 1


def test_a_failed_install_gives_its_cause_and_is_tried_again(commands):
    for _ in range(2):
        with pytest.raises(BenchError, match=r"could not be installed.*absent"):
            environments.environment("peer", ["absent"])
    assert commands.count("venv") == 2
