from dataclasses import replace

import numpy as np
import pytest

from bench.harness.timing import BenchError
from bench.harness.workloads import PLAIN_WORKLOADS, WORKLOADS
from bench.modes import decoder
from bench.peers.exports import arrays, copies, parquet

SMALL = replace(WORKLOADS["tabular"], partitions=1000, batch_size=100)
FEATURES = np.random.default_rng(0).random((1000, 16), dtype="float32")
LABELS = np.arange(1000, dtype="int32")


def batches(features=FEATURES, labels=LABELS, size=100):
    return [(features[i : i + size], labels[i : i + size]) for i in range(0, len(labels), size)]


def test_a_fingerprint_ignores_the_order_of_rows_but_not_their_pairing():
    mark = copies.fingerprint(SMALL, batches())
    assert copies.fingerprint(SMALL, batches(FEATURES[::-1], LABELS[::-1])) == mark
    assert copies.fingerprint(SMALL, batches(FEATURES, LABELS[::-1])) != mark


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (batches()[1:], "900 rows"),
        (batches(size=50), "not full"),
        (batches(labels=LABELS.astype("int64")), "wrong arrays"),
    ],
)
def test_other_batches_are_refused(wrong, message):
    with pytest.raises(BenchError, match=message):
        copies.fingerprint(SMALL, wrong)


def test_exports_give_the_rows_that_were_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "GROUP_BYTES", 1)
    monkeypatch.setattr(parquet, "WINDOW_GROUPS", 3)
    source, target = tmp_path / "arrays", tmp_path / "parquet"
    copies.make(source, lambda folder: arrays.save(SMALL, batches(), folder))
    assert copies.made(target) is None
    export = copies.make(target, lambda folder: parquet.convert(SMALL, source, folder))
    assert copies.made(target) == export
    for module, folder in ((arrays, source), (parquet, target)):
        with module.open_client(copies.LocalJob(SMALL, folder, "")) as client:
            assert client.details["fingerprint"] == copies.fingerprint(SMALL, batches())


@pytest.mark.parametrize("workload", map(WORKLOADS.get, PLAIN_WORKLOADS), ids=PLAIN_WORKLOADS)
def test_the_decoder_and_the_copy_cover_the_same_rows(workload):
    pages = decoder.make_pages(workload, 3, 250_000)
    works = [decoder.copying(workload), *(decoder.decoding(workload, s) for s in (False, True))]
    assert [work(pages) for work in works] == [3 * (250_000 // workload.row_bytes)] * 3
