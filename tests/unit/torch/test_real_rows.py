"""`DataLoader.real_rows`: the rows that it calls real are each row of the table once."""

import lightning
import pytest
import torch

from fastcass import mix
from fastcass.errors import ConfigError, StateError
from fastcass.torch import DataLoader
from tests.support.epochs import flat, interrupted, resumed
from tests.support.lightning_runs import trainer
from tests.support.live import LiveTable, live


@pytest.fixture
def tables():
    with live(LiveTable.counting(101), LiveTable.counting(37, 10**6)) as both:
        yield both


def real(loader):
    return [row for batch in loader for row in batch[loader.real_rows()].tolist()]


@pytest.mark.parametrize("shuffle", [False, "stable"])
@pytest.mark.parametrize("virtual_ranks", [None, 6])
@pytest.mark.parametrize("length", [{"length": "count"}, {"steps_per_epoch": 9}], ids=str)
@pytest.mark.parametrize("is_mixed", [False, True])
def test_the_real_rows_of_all_ranks_are_each_row_once(
    tables, is_mixed, length, virtual_ranks, shuffle
):
    data = mix(tables) if is_mixed else tables[0]
    options = {"shuffle": shuffle, "virtual_ranks": virtual_ranks, **length}
    loaders = [DataLoader(data, 8, rank=rank, world_size=3, **options) for rank in range(3)]
    seen = [row for loader in loaders for row in real(loader)]
    assert sorted(seen) == sorted(flat(DataLoader(data, 8)))
    assert any(loader.stats.padded_rows for loader in loaders)


@pytest.mark.parametrize("batch_size", [7, 10, 16])
def test_the_real_rows_of_a_weighted_mix_are_those_of_its_own_epoch(tables, batch_size):
    data = mix(tables, [1, 1], stop="first")
    padded = DataLoader(data, batch_size, steps_per_epoch=12)
    assert sorted(real(padded)) == sorted(flat(DataLoader(data, batch_size)))


def test_an_index_counts_the_batches_before_a_resume(tables):
    def loader():
        return DataLoader(tables[0], 40, steps_per_epoch=4)

    again = resumed(loader(), interrupted(loader(), 2)[1])
    assert len(list(again)) == 2
    assert [int(again.real_rows(index).sum()) for index in (2, 3)] == [21, 0]
    with pytest.raises(StateError, match="padding of batch 1 is not known"):
        again.real_rows(1)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("options", [{}, {"steps_per_epoch": 4}], ids=["read ahead", "padded"])
def test_lightning_finds_the_rows_of_the_batch_that_it_is_on(tables, options):
    seen = []

    class Validated(lightning.LightningModule):
        def validation_step(self, batch, batch_idx):
            seen.extend(batch[self.trainer.val_dataloaders.real_rows(batch_idx)].tolist())

    trainer().validate(Validated(), DataLoader(tables[0], 40, **options), verbose=False)
    assert seen == flat(DataLoader(tables[0], 40))


def test_it_is_refused_before_a_batch_and_under_a_sampler(tables):
    with pytest.raises(StateError, match="no batch yet"):
        DataLoader(tables[0], 8).real_rows()
    with pytest.raises(ConfigError, match="scans a table"):
        DataLoader(torch.arange(8), 4).real_rows()
