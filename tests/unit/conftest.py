import pytest

import fastcass
from tests.support.scripted import ScriptedNode, ScriptedTable


@pytest.fixture
def node():
    """A scripted node whose table counts from 0 to 4,999."""
    with ScriptedNode(ScriptedTable.counting(5000)) as scripted:
        yield scripted


@pytest.fixture
def ids(node):
    return fastcass.Table("ks.t", "id", cluster=node.address)
