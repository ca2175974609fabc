import pytest
import torch.distributed as dist

from tests.support.ranks import job_environment


@pytest.fixture
def lone_group(monkeypatch):
    """A process group that has only this process."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", job_environment("")["GLOO_SOCKET_IFNAME"])
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()
