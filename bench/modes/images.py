"""Mode `images`: JPEGs through torchvision's transforms, from the server and from memory.

The server takes a share of the cores that the transforms would otherwise have. So a rate from the
server is divided by the share that it left: 1 - its CPU seconds / (cores x the pass's seconds).
"""

import io
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import psutil
import torch
from PIL import Image
from torchvision.transforms import v2

import fastcass
import fastcass.torch
from bench.harness.load import loaded_server
from bench.harness.options import Options
from bench.harness.timing import Client, count_rows, time_rounds
from bench.harness.workloads import KEYSPACE, SEED
from bench.reports.report import Section, Spread, Target, ratio

SHARE = 0.9

_TABLE, _ROWS, _DISTINCT, _SIDE, _BATCH = f"{KEYSPACE}.photos", 4096, 64, 320, 64
_STEPS = v2.Compose(
    [
        v2.RandomResizedCrop(224),
        v2.RandomHorizontalFlip(),
        v2.PILToTensor(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.5] * 3, [0.25] * 3),
    ]
)


def run(options: Options) -> Section:
    cores, photos = len(os.sched_getaffinity(0)), list(_photos())
    samples = [(photos[row % _DISTINCT], row % 10) for row in range(_ROWS)]
    method = {"rows": _ROWS, "mean_bytes": np.mean([*map(len, photos)]), "workers": cores}
    shared: dict[str, Any] = {"shuffle": True, "num_workers": cores, "persistent_workers": True}
    server_seconds = []
    with loaded_server([]) as server:
        with server.connect() as session:
            session.execute(f"DROP TABLE IF EXISTS {_TABLE}")
        images, labels = zip(*samples, strict=True)
        data = {"id": np.arange(_ROWS), "image": list(images), "label": np.array(labels)}
        fastcass.write(_TABLE, data, key="id", cluster=server.address)
        table = fastcass.Table(_TABLE, ["image", "label"], cluster=server.address)
        node = psutil.Process(server.nodes[0].pid)

        def from_server(loader: Iterable[Any]) -> int:
            before = sum(node.cpu_times()[:2])
            rows = count_rows(loader)
            server_seconds.append(sum(node.cpu_times()[:2]) - before)
            return rows

        in_memory = torch.utils.data.DataLoader(_InMemory(samples), _BATCH, **shared)
        with fastcass.torch.DataLoader(table, _BATCH, transform=_opened, **shared) as ours:
            count_rows(in_memory), count_rows(ours)
            clients = {
                "from memory": Client(lambda: count_rows(in_memory), _ROWS),
                "from the server": Client(lambda: from_server(ours), _ROWS),
            }
            passes = time_rounds(clients, options.rounds)
    timed = zip(server_seconds, passes["from the server"], strict=True)
    left = [1 - used / (cores * each.seconds) for used, each in timed]
    raw = ratio(passes["from the server"], passes["from memory"])
    allowed = Spread.of(share / free for share, free in zip(raw.samples, left, strict=True))
    section = Section("JPEGs through torchvision's transforms", method)
    for name, own in passes.items():
        section.rows.append({"Images": name, "Rows/s": Spread.of(p.rows_per_s for p in own)})
    section.method |= {"share_as_timed": raw.median, "cores_left": Spread.of(left).median}
    section.targets.append(Target("photos", "share, with the server allowed for", allowed, SHARE))
    return section


def _photos() -> Iterator[bytes]:
    """Smooth noise, which compresses about as a photograph does."""
    random = np.random.default_rng(SEED)
    for _ in range(_DISTINCT):
        coarse = Image.fromarray(random.integers(256, size=(40, 40, 3), dtype="uint8"))
        coarse.resize((_SIDE, _SIDE)).save(file := io.BytesIO(), "JPEG", quality=85)
        yield file.getvalue()


def _opened(sample: tuple[bytes, Any]) -> tuple[torch.Tensor, Any]:
    return _STEPS(Image.open(io.BytesIO(sample[0])).convert("RGB")), sample[1]


class _InMemory(torch.utils.data.Dataset[Any]):
    def __init__(self, samples: list[tuple[bytes, int]]) -> None:
        self._samples = samples

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Any:
        return _opened(self._samples[index])
