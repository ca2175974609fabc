import pytest

from fastcass.errors import LocalServerError
from fastcass.local._java import find_java
from fastcass.local._versions import LINES


@pytest.fixture(autouse=True)
def _no_java(tmp_path, monkeypatch):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("FASTCASS_FETCH_JAVA", "0")


def test_java_home_comes_before_path(fake_java, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(fake_java("11.0.2")))
    monkeypatch.setenv("PATH", str(fake_java("17.0.1") / "bin"))
    assert find_java(LINES["5.0"]).version == 11


def test_path_is_used_when_java_home_is_unsuitable(fake_java, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(fake_java("25")))
    monkeypatch.setenv("PATH", str(fake_java("17.0.1") / "bin"))
    assert find_java(LINES["5.0"]).version == 17


def test_a_wrong_java_of_our_own_variable_is_not_passed_over_in_silence(fake_java, monkeypatch):
    monkeypatch.setenv("FASTCASS_JAVA_HOME", str(fake_java("25")))
    monkeypatch.setenv("PATH", str(fake_java("17.0.1") / "bin"))
    with pytest.warns(UserWarning, match=r"FASTCASS_JAVA_HOME\) is Java 25"):
        assert find_java(LINES["5.0"]).version == 17


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "cache").touch()
    monkeypatch.delenv("FASTCASS_FETCH_JAVA")
    with pytest.raises(LocalServerError, match=r"cannot be stored in .*XDG_CACHE_HOME"):
        find_java(LINES["5.0"])


def test_no_java_names_the_remedy():
    with pytest.raises(LocalServerError, match=r"no `java` on PATH\. Install Java 17"):
        find_java(LINES["5.0"])


@pytest.mark.parametrize(("version", "major"), [("1.8.0_402", 8), ("25", 25), ("26-ea", 26)])
def test_unsuitable_java_is_named(fake_java, monkeypatch, version, major):
    monkeypatch.setenv("JAVA_HOME", str(fake_java(version)))
    with pytest.raises(LocalServerError, match=rf"JAVA_HOME\) is Java {major}\. Install Java 17"):
        find_java(LINES["5.0"])


def test_java_home_without_java_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(LocalServerError, match=r"JAVA_HOME\) is not a working Java"):
        find_java(LINES["5.0"])


def test_each_line_takes_the_first_java_that_suits_it(fake_java, monkeypatch):
    monkeypatch.setenv("FASTCASS_JAVA_HOME", str(fake_java("1.8.0_402")))
    monkeypatch.setenv("JAVA_HOME", str(fake_java("11.0.2")))
    assert find_java(LINES["4.1"]).version == 8
    assert find_java(LINES["5.0"]).version == 11


def test_older_line_names_its_own_remedy(fake_java, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(fake_java("17.0.1")))
    with pytest.raises(LocalServerError, match=r"4\.1 needs Java 8 or 11.*conda-forge openjdk=11"):
        find_java(LINES["4.1"])
