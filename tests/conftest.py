import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--cassandra", default="5.0", help="The version for the integration tests.")
    parser.addoption("--histories", type=int, default=12, help="For each format of SSTables.")


@pytest.fixture(autouse=True)
def _no_settings_from_the_shell(monkeypatch, request):
    """Only tests that start a real server need to know where Java is."""
    kept = "FASTCASS_JAVA_HOME" if request.path.parent.name == "integration" else None
    for name in [name for name in os.environ if name.startswith("FASTCASS_")]:
        if name != kept:
            monkeypatch.delenv(name)
