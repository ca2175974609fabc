"""Jobs of several processes on the loopback interface, whose ranks report what they saw."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def job_environment(hosts):
    return os.environ | {
        "FASTCASS_HOSTS": hosts,
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }


def run_job(name, size, hosts, folder, *arguments, code=0):
    """Runs a module of `tests.integration.jobs`, and gives each rank's `report`.

    There is no launcher, so rank 0 hosts the store, and it goes when rank 0 does.
    """
    command = [sys.executable, "-m", f"tests.integration.jobs.{name}", folder, *arguments]
    shared = job_environment(hosts) | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    shared |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(size))
    own = [shared | dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)) for rank in range(size)]
    return run_together(command, own, folder, code)


def run_together(command, environments, folder, code=0):
    """Runs the command once in each environment, and gives each process's `report`."""
    size = len(environments)
    logs, ranks = [folder / f"{rank}.log" for rank in range(size)], []
    try:
        for log, own in zip(logs, environments, strict=True):
            with log.open("w") as out:
                ranks.append(subprocess.Popen(command, cwd=ROOT, env=own, stdout=out, stderr=out))
        codes = [process.wait(240) for process in ranks]
    finally:
        for process in ranks:
            process.kill()
            process.wait()
        print(*(log.read_text() for log in logs), sep="\n")
    assert codes == [code] * size
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(size)]


def report(seen):
    Path(sys.argv[1], f"{os.environ['RANK']}.json").write_text(json.dumps(seen))
