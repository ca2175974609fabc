"""Progress of long operations: a bar on a terminal, and nothing elsewhere."""

from typing import Any

from tqdm import tqdm

_QUIET_SECONDS = 1


def progress_bar(task: str, total: int | None = None, unit: str = "rows") -> Any:
    """Return a context manager with `update(count)`. The bar appears after one second."""
    return tqdm(
        desc=task,
        total=total,
        unit=f" {unit}",
        unit_scale=True,
        delay=_QUIET_SECONDS,
        disable=None,
        leave=False,
    )
