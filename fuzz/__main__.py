"""`python -m fuzz TARGET SECONDS` fuzzes, and `python -m fuzz TARGET FILE` replays a finding."""

import argparse
import os
import sys
from pathlib import Path

from fuzz import build


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument(
        "target", choices=["frames", "types", "rows", "packs", "merges", "components"]
    )
    parser.add_argument("work", metavar="SECONDS|FILE")
    target, work = vars(parser.parse_args()).values()
    if not work.isdecimal() and not Path(work).is_file():
        parser.error(f"{work!r} is neither a number of seconds nor a file")
    build.install_atheris()
    build.compile_extensions()
    options = ["-timeout=10", "-rss_limit_mb=2560", "-detect_leaks=0"]
    options.append(f"-artifact_prefix={build.FOLDER}/{target}-")
    if work.isdecimal():
        options += [f"-max_total_time={max(int(work), 1)}", str(build.corpus(target))]
    else:
        options.append(work)
    # The sanitizers have to be in the process from its start.
    environment = os.environ | {
        "LD_PRELOAD": str(build.SITE / "asan_with_fuzzer.so"),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "PYTHONMALLOC": "malloc",
        "PYTHONPATH": os.pathsep.join([str(build.ROOT), str(build.SITE)]),
    }
    os.execve(sys.executable, [sys.executable, "-m", "fuzz.runner", target, *options], environment)


main()
