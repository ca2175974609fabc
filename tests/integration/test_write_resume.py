"""The manual's job that writes what it computes, killed and run again."""

import signal
import subprocess
import sys

import numpy as np

import fastcass
from tests.support.manual import python_blocks
from tests.support.ranks import ROOT, job_environment

# The process dies as it writes a batch, while the rows before it may still be on their way.
KILLER = """
import os, signal, sys
import fastcass

def deadly(writer, batch):
    taken.append(batch)
    if len(taken) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
    write(writer, batch)
    print(len(batch["id"]))

taken, write = [], fastcass.Writer.write
fastcass.Writer.write = deadly
"""


def test_the_job_in_the_manual_loses_no_row_when_it_is_killed(db, tmp_path):
    (job,) = [block for block in python_blocks("docs/writing.md") if "state_dict" in block]
    job = KILLER + job.replace("shop.", "test.job_")
    fastcass.write("test.job_images", {"label": np.arange(1000)}, cluster=db.address)
    environment = job_environment(db.address) | {"PYTHONPATH": str(ROOT)}

    def run(deadly_batch):
        command = [sys.executable, "-c", job, str(deadly_batch)]
        return subprocess.run(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE)

    assert [run(batch).returncode for batch in (3, 10)] == [-signal.SIGKILL] * 2
    last = run(0)
    assert (last.returncode, sum(map(int, last.stdout.split()))) == (0, 600)  # It has resumed.
    assert sorted(db.select("test.job_scores", "id, score")) == [(n, n / 10) for n in range(1000)]
