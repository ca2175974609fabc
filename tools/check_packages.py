"""Builds the packages, and tries them as users get them. `make test-packages` runs this."""

import re
import shutil
import sys
import tempfile
import time
import tomllib
import zipfile
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

import click

from tools.environments import PROJECT, ROOT, CheckError, Environment, other_pythons, run, uv

FRAMEWORKS = ["accelerate", "jax", "keras", "lightning", "pandas", "pyarrow", "ray"]
FRAMEWORKS += ["sklearn", "tensorflow", "torch"]
LEAST_ACCURACY = 90  # Per cent. Guessing gives 10.

# Under tests. None imports a framework, and together they use each compiled module.
CORE_TESTS = [
    "unit/batch/test_limits.py",
    "unit/cache/test_damage.py",
    "unit/cql/test_protocol.py",
    "unit/cql/test_values.py",
    "unit/engine/test_connection.py",
    "unit/engine/test_scan.py",
    "unit/plan",
    "unit/test_loader.py",
    "unit/test_pool.py",
    "unit/test_settings.py",
    "unit/test_write.py",
]
# Under tests. Each line is a pytest of its own.
EXTRA_TESTS = [
    ["unit/torch/test_dataloader.py", "unit/torch/test_workers.py", "unit/test_nulls.py"],
    ["unit/trainers/test_accelerate.py", "unit/trainers/test_lightning.py"],
    ["unit/trainers/test_transformers.py", "unit/cql/test_params.py"],
    ["unit/test_arrow.py", "unit/test_import_files.py", "unit/snapshot", "unit/test_ray.py"],
    ["integration/test_tensorflow.py", "integration/test_write.py", "integration/test_demo.py"],
]

READ_WITH_THE_CORE = """
import importlib.util, sys
import numpy as np
import fastcass

address, *frameworks = sys.argv[1:]
present = [name for name in frameworks if importlib.util.find_spec(name)]
assert not present, f"The core installed {present}."
assert fastcass.__file__.startswith(sys.prefix), fastcass.__file__
batches = list(fastcass.Loader(fastcass.Table("shop.squares", cluster=address), batch_size=64))
numbers, squares = (np.concatenate([batch[name] for batch in batches]) for name in ("n", "square"))
assert sorted(numbers) == list(range(1000)) and np.array_equal(squares, numbers**2)
print(f"Read {len(numbers)} rows with no framework.")
"""


class Packages:
    """The working tree's packages, each built when it is first needed."""

    def __init__(self, folder: Path, pythons: Iterable[str]) -> None:
        self.folder = folder
        self.pythons = list(pythons)

    @cached_property
    def source(self) -> Path:
        """A clean copy, since setuptools would pack whatever an earlier build has listed."""
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        source = self.folder / "source"
        for name in run(*listing, folder=ROOT, capture=True).split("\0"):
            if (ROOT / name).is_file():
                (source / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, source / name)
        return source

    @cached_property
    def sdist(self) -> Path:
        return self._build("sdist", self.source, sys.executable)

    @cached_property
    def wheel(self) -> Path:
        return self.wheel_for(sys.executable)

    def wheel_for(self, python: str) -> Path:
        """Built from the sdist, which shows that the sdist is whole."""
        wheel = self._build("wheel", self.sdist, python)
        check_contents(wheel, self.source)
        return wheel

    def _build(self, kind: str, source: Path, python: str) -> Path:
        output = Path(tempfile.mkdtemp(prefix=f"{kind}-", dir=self.folder))
        options = ["--quiet", f"--{kind}", "--python", python, "--out-dir", output]
        uv("build", *options, source, folder=self.folder)
        (built,) = output.glob("fastcass-*")
        click.echo(f"Built {built.name}: {built.stat().st_size // 1024} KiB.")
        return built


def check_contents(wheel: Path, source: Path) -> None:
    """A wheel holds every module, a stub for each compiled one, `py.typed`, and nothing else."""
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if not re.search(r"\.dist-info/|/$", name)}
    compiled = {name for name in names if name.endswith(".so")}
    expected = {
        "fastcass/py.typed",
        *(path.relative_to(source).as_posix() for path in source.glob("fastcass/**/*.py")),
        *(name.partition(".")[0] + ".pyi" for name in compiled),
    }
    if missing := expected - names:
        raise CheckError(f"{wheel.name} lacks {sorted(missing)}.")
    if stray := names - compiled - expected:
        raise CheckError(f"{wheel.name} should not hold {sorted(stray)}.")


def run_demo(folder: Path, url: str) -> None:
    environment = Environment(folder)
    environment.install(f"fastcass[demo] @ {url}")
    output = environment.run("fastcass", "demo", capture=True)
    click.echo(output, nl=False)
    accuracy = re.search(r"Accuracy .*: ([\d.]+)%", output)
    if not accuracy or float(accuracy[1]) < LEAST_ACCURACY:
        raise CheckError(f"The demo did not report an accuracy of {LEAST_ACCURACY}% or more.")


def run_tests(
    environment: Environment, source: Path, groups: Iterable[list[str]], *, slow: bool = False
) -> None:
    """Run the tests in a copy that lacks fastcass, so that they import the installed one."""
    environment.install("--group", f"{PROJECT}:test")
    without_package = shutil.ignore_patterns("fastcass", "*.egg-info")
    shutil.copytree(source, environment.folder, ignore=without_package, dirs_exist_ok=True)
    selection = [] if slow else ["-m", "not slow"]
    for paths in groups:
        environment.run("pytest", "--quiet", *selection, *(f"tests/{p}" for p in paths))


def with_lowest_versions(folder: Path, wheel: Path, *options: str) -> Environment:
    environment = Environment(folder)
    environment.install("--resolution", "lowest-direct", "--requirements", PROJECT, *options)
    environment.install("--no-deps", wheel)
    project = tomllib.loads(PROJECT.read_text())["project"]
    declared = str([project["dependencies"], project["optional-dependencies"].values()])
    names = re.findall(r"'([\w-]+)(?:\[\w+\])?>=", declared)
    versions = environment.versions()
    click.echo(", ".join(f"{name} {versions[name]}" for name in names if name in versions))
    return environment


def check_wheel(packages: Packages, folder: Path) -> None:
    run_demo(folder, packages.wheel.as_uri())


def check_sdist(packages: Packages, folder: Path) -> None:
    run_demo(folder, packages.sdist.as_uri())


def check_git(packages: Packages, folder: Path) -> None:
    commit = run("git", "rev-parse", "HEAD", folder=ROOT, capture=True).strip()
    run_demo(folder, f"git+{ROOT.as_uri()}@{commit}")


def check_core(packages: Packages, folder: Path) -> None:
    import fastcass
    from fastcass.local import LocalCassandra

    environment = Environment(folder)
    environment.install(packages.wheel)
    rows = {"n": list(range(1000)), "square": [n * n for n in range(1000)]}
    with LocalCassandra(port=0) as node:
        fastcass.write("shop.squares", rows, key="n", replication=1, cluster=node.address)
        environment.run("python", "-c", READ_WITH_THE_CORE, node.address, *FRAMEWORKS)


def check_types(packages: Packages, folder: Path) -> None:
    environment = Environment(folder)
    environment.install(f"fastcass[torch] @ {packages.wheel.as_uri()}", "mypy")
    run_tests(environment, packages.source, [["unit/test_typing.py"]], slow=True)


def check_lowest(packages: Packages, folder: Path) -> None:
    environment = with_lowest_versions(folder, packages.wheel)
    run_tests(environment, packages.source, [CORE_TESTS])


def check_lowest_extras(packages: Packages, folder: Path) -> None:
    environment = with_lowest_versions(folder, packages.wheel, "--all-extras")
    # TensorFlow's tests import JAX, which is in no extra. It must not raise NumPy's version.
    environment.install("jax", f"numpy=={environment.versions()['numpy']}")
    run_tests(environment, packages.source, EXTRA_TESTS)


def check_pythons(packages: Packages, folder: Path) -> None:
    pythons = packages.pythons or other_pythons()
    if not pythons:
        raise CheckError("No other Python was found. Name one with --python.")
    for number, python in enumerate(pythons):
        environment = Environment(folder / str(number), python)
        environment.install(packages.wheel_for(python))
        run_tests(environment, packages.source, [CORE_TESTS])


PARTS: dict[str, Callable[[Packages, Path], None]] = {
    "wheel": check_wheel,
    "sdist": check_sdist,
    "git": check_git,
    "core": check_core,
    "types": check_types,
    "lowest": check_lowest,
    "lowest-extras": check_lowest_extras,
    "pythons": check_pythons,
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--python", "pythons", multiple=True, help="For `pythons`, in place of those found.")
def main(parts: tuple[str, ...], pythons: tuple[str, ...]) -> None:
    """Run the named parts, or all of them. CONTRIBUTING.md says what each does."""
    results: dict[str, str] = {}
    with tempfile.TemporaryDirectory(prefix="fastcass-packages-") as temporary:
        packages = Packages(Path(temporary).resolve(), pythons)
        for part in dict.fromkeys(parts or PARTS):
            click.secho(f"== {part}", bold=True)
            folder, start = packages.folder / part, time.monotonic()
            folder.mkdir()
            try:
                PARTS[part](packages, folder)
                results[part] = f"passed in {time.monotonic() - start:.0f} s"
            except CheckError as error:
                results[part] = f"FAILED: {error}"
    for part, result in results.items():
        click.echo(f"{part}: {result}")
    sys.exit(any(result.startswith("FAILED") for result in results.values()))


if __name__ == "__main__":
    main()
