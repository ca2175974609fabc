"""Mode `shuffle`: how soon a shuffled epoch starts, and how close it is to a uniform shuffle."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import SGDClassifier

import fastcass
from bench.harness.load import loaded_server
from bench.harness.options import Options
from bench.harness.workloads import SEED, WORKLOADS, Field, Workload
from bench.reports.report import Section, Spread, Target

_BATCH = 256
_CLASSES, _FEATURES, _TRAINING_EPOCHS = 10, 16, 2
_MOST_CORRELATION = 0.05

_VALUE = ((Field("level", "float"),),)
FEW = Workload("few_partitions", _VALUE, 300, rows_per_partition=500)
# Several windows long, so that the shuffle is not simply a uniform one.
ONE_CLASS = Workload("one_class", _VALUE, 8_000, rows_per_partition=50)

Keys = NDArray[np.int32]  # The partition and the clustering key of each row, in the epoch's order.

Shuffle = bool | Literal["stable"]
_SHUFFLES: tuple[Shuffle, ...] = (True, "stable")

_log = logging.getLogger(__name__)


def run(options: Options) -> Section:
    section = Section("The shuffle, with default settings", {"batch_size": _BATCH, "seed": SEED})
    tabular, series = WORKLOADS["tabular"], WORKLOADS["series"]
    with loaded_server([tabular, series, FEW, ONE_CLASS]) as server:
        _epochs(tabular, server.address, 1)  # Warms the server.
        waits = Spread.of(_first_batch(tabular, server.address, s) for s in range(options.rounds))
        section.targets.append(
            Target("tabular", "seconds to a new loader's first batch", waits, 2, True)
        )
        for workload in (series, FEW, ONE_CLASS):
            _log.info("shuffle: %s", workload.name)
            epochs = {
                shuffle: _epochs(workload, server.address, options.rounds + 1, shuffle)
                for shuffle in _SHUFFLES
            }
            for shuffle, own in epochs.items():
                section.targets += mixing(f"{workload.name}, shuffle={shuffle!r}", own)
        in_token_order = _epochs(ONE_CLASS, server.address, 1, shuffle=False)[0]
    section.rows, targets = _training(epochs, in_token_order)
    section.targets += targets
    return section


def mixing(table: str, epochs: list[Keys]) -> list[Target]:
    random = np.random.default_rng(SEED)
    variety = Spread.of(_variety(keys) / _variety(random.permutation(keys)) for keys in epochs)
    with_key = Spread.of(_correlation(np.arange(len(keys)), keys[:, 1]) for keys in epochs)
    places = [np.lexsort(keys.T) for keys in epochs]  # Where each row stood.
    with_last = Spread.of(map(_correlation, places, places[1:]))
    return [
        Target(table, "partitions in a batch, over a uniform shuffle's", variety, 0.85),
        Target(
            table, "correlation of position and clustering key", with_key, _MOST_CORRELATION, True
        ),
        Target(
            table, "correlation with the last epoch's position", with_last, _MOST_CORRELATION, True
        ),
    ]


def _epochs(workload: Workload, address: str, count: int, shuffle: Shuffle = True) -> list[Keys]:
    """The workload's own columns are read too, since the size of a row shapes the windows."""
    own = workload.table(address).columns
    table = fastcass.Table(
        workload.table_name, [fastcass.Stack(workload.key, dtype="int32"), *own], cluster=address
    )
    with fastcass.Loader(table, 1 << 16, shuffle=shuffle) as loader:
        return [np.concatenate([batch[0] for batch in loader]) for _ in range(count)]


def _first_batch(workload: Workload, address: str, seed: int) -> float:
    time.sleep(1)  # Lets the server finish what the last loader had asked for.
    started = time.perf_counter()
    with fastcass.Loader(workload.table(address), _BATCH, shuffle=True, seed=seed) as loader:
        next(iter(loader))
        return time.perf_counter() - started


def _variety(keys: Keys) -> float:
    batches = np.sort(keys[: len(keys) // _BATCH * _BATCH, 0].reshape(-1, _BATCH))
    return float(1 + np.count_nonzero(np.diff(batches), axis=1).mean())


def _correlation(first: NDArray[np.integer], second: NDArray[np.integer]) -> float:
    return abs(float(np.corrcoef(first, second)[0, 1]))


def _training(
    epochs: Mapping[Shuffle, list[Keys]], in_token_order: Keys
) -> tuple[list[dict[str, object]], list[Target]]:
    """Each partition is one class. Features follow from the key, so only the order varies."""
    random = np.random.default_rng(SEED)
    centres = random.normal(scale=0.6, size=(_CLASSES, _FEATURES))
    noise = random.normal(size=(ONE_CLASS.partitions, ONE_CLASS.rows_per_partition, _FEATURES))
    test_labels = random.integers(_CLASSES, size=50_000)
    test_features = centres[test_labels] + random.normal(size=(len(test_labels), _FEATURES))

    def accuracy(order: Callable[[int], Keys], first_epoch: int) -> float:
        model = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.003, shuffle=False)
        for epoch in range(first_epoch, first_epoch + _TRAINING_EPOCHS):
            partitions, steps = order(epoch).T
            labels = partitions % _CLASSES
            model.partial_fit(centres[labels] + noise[partitions, steps], labels, range(_CLASSES))
        return 100 * float(model.score(test_features, test_labels))

    runs = range(len(epochs[True]) - _TRAINING_EPOCHS + 1)
    uniform = Spread.of(accuracy(lambda _: random.permutation(in_token_order), run) for run in runs)
    ours = {
        f"shuffle={shuffle!r}": Spread.of(accuracy(own.__getitem__, run) for run in runs)
        for shuffle, own in epochs.items()
    }
    others = {"uniform, in memory": uniform, "shuffle=False": accuracy(lambda _: in_token_order, 0)}
    rows: list[dict[str, object]] = [
        {"Order of one_class": name, "Test accuracy, %": found}
        for name, found in (ours | others).items()
    ]
    figure = "points of accuracy from the uniform shuffle"
    return rows, [
        Target(f"{ONE_CLASS.name}, {name}", figure, abs(uniform.median - own.median), 1, True)
        for name, own in ours.items()
    ]
