"""Downloads a Maven artifact and its run-time dependencies, all of them or none."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jgo.maven import Artifact, MavenContext, PythonResolver
from jgo.parse import Coordinate

from fastcass._util.progress import progress_bar

_PARALLEL_DOWNLOADS = 8


class _WatchedResolver(PythonResolver):
    """A resolver that records the first failed download.

    jgo hides the failure to fetch a POM, and silently drops the dependencies that it lists.
    """

    def __init__(self) -> None:
        super().__init__()
        self.failure: Exception | None = None

    def download(self, artifact: Artifact) -> Path | None:
        if self.failure:
            raise self.failure  # This saves a timeout for each remaining file.
        try:
            return super().download(artifact)
        except Exception as error:
            self.failure = error
            raise


def download(coordinate: str, repository: Path) -> list[Path]:
    """Return the jars, which lie under `repository`. After an error, discard that folder."""
    resolver = _WatchedResolver()
    context = MavenContext(resolver, repo_cache=repository, timeout=60)
    wanted = context.create_dependency(Coordinate.parse(coordinate))
    roots, dependencies = resolver.resolve([wanted])
    if resolver.failure:
        raise resolver.failure
    needed = [*roots, *(each for each in dependencies if each.scope in ("compile", "runtime"))]
    pool = ThreadPoolExecutor(_PARALLEL_DOWNLOADS)
    try:
        jars = []
        with progress_bar("Downloading", len(needed), "jars") as bar:
            for jar in pool.map(lambda each: each.artifact.resolve(), needed):
                jars.append(jar)
                bar.update(1)
        return jars
    finally:
        pool.shutdown(cancel_futures=True)
