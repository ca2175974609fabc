"""The wrapper that Ray Train's `prepare_data_loader` returns. Ray is imported in a subprocess."""

import json
import subprocess
import sys

import pytest

SCRIPT = """if True:
    import json, sys, torch, fastcass, fastcass.torch
    from ray.train.torch.train_loop_utils import _WrappedDataLoader

    def wrapped():
        loader = fastcass.torch.DataLoader(fastcass.Table("ks.t", "id", cluster=sys.argv[1]), 1000)
        return _WrappedDataLoader(loader, torch.device("cpu"), False)

    through, rests = wrapped(), []
    for state in [through.state_dict() for _ in through]:
        (again := wrapped()).load_state_dict(state)
        rests.append([state["epoch"], [int(batch[0]) for batch in again]])
    print(json.dumps(rests))
"""


@pytest.mark.slow
def test_the_state_leaves_out_the_batch_that_ray_holds(node):
    command = [sys.executable, "-c", SCRIPT, node.address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    starts = list(range(0, 5000, 1000))
    assert json.loads(done.stdout) == [*([0, starts[step:]] for step in range(1, 5)), [1, starts]]
