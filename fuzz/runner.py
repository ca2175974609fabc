"""The process that runs under the sanitizers. Its arguments are a target and libFuzzer's own."""

import sys
from importlib import import_module
from importlib.util import spec_from_file_location

import atheris

from fuzz import build


class SanitizedExtensions:
    @staticmethod
    def find_spec(name, path, target=None):
        if name in build.EXTENSIONS:
            return spec_from_file_location(name, build.library(name))
        return None


def main() -> None:
    name, *options = sys.argv[1:]
    sys.meta_path.insert(0, SanitizedExtensions)
    with atheris.instrument_imports(include=["fastcass", "fuzz"]):
        target = import_module(f"fuzz.{name}")
    for module in build.EXTENSIONS:
        assert import_module(module).__file__ == str(build.library(module))
    for number, seed in enumerate(target.seeds()):
        (build.corpus(name) / f"seed-{number}").write_bytes(seed)
    atheris.Setup([name, *options], target.run)
    atheris.Fuzz()


main()
