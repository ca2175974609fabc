import pytest
import torch
from accelerate import Accelerator, skip_first_batches
from accelerate.data_loader import prepare_data_loader

from fastcass.accelerate import prepare
from fastcass.errors import ConfigError
from fastcass.torch import CassandraIterableDataset, DataLoader
from tests.support.epochs import flat, interrupted, listed, resumed, saved


@pytest.fixture
def accelerator():
    return Accelerator(cpu=True)


def test_the_state_leaves_out_the_batch_read_ahead(accelerator, ids):
    def loader():
        return prepare(accelerator, DataLoader(ids, 1000, shuffle=True))

    through = loader()
    first, after_loop, second = listed(through), saved(through), listed(through)
    assert listed(resumed(loader(), after_loop)) == second
    for step in range(1, 5):
        again = resumed(loader(), interrupted(loader(), step)[1])
        assert interrupted(again, 1)[0] == [first[step]]
        assert [listed(resumed(again, saved(again))), listed(again)] == [first[step + 1 :], second]


def test_another_epoch_discards_the_position(accelerator, ids):
    loader = prepare(accelerator, DataLoader(ids, 1000))
    interrupted(loader, 2)
    loader.set_epoch(7)
    assert len(flat(resumed(loader, saved(loader)))) == 5000
    assert loader.stats.epoch == 7
    assert not accelerator.gradient_state.in_dataloader


@pytest.mark.parametrize(("own", "expected"), [(None, "meta"), ("cpu", "cpu")])
def test_batches_go_to_the_accelerators_device(accelerator, ids, monkeypatch, own, expected):
    monkeypatch.setattr(Accelerator, "device", torch.device("meta"))
    loader = prepare(accelerator, DataLoader(ids, 1000, device=own))
    assert {batch.device.type for batch in loader} == {expected}


def test_save_state_passes_over_a_loader_without_a_state(accelerator, ids, tmp_path):
    loader = prepare(accelerator, DataLoader(ids, 1000, in_order=False))
    accelerator.load_state(accelerator.save_state(tmp_path))
    assert sorted(flat(loader)) == list(range(5000))


def test_other_loaders_are_sent_to_accelerate(accelerator):
    with pytest.raises(ConfigError, match=r"accelerator\.prepare"):
        prepare(accelerator, DataLoader(torch.arange(8), 4))


def test_accelerates_own_prepare_moves_no_batch_and_saves_no_position(
    accelerator, ids, monkeypatch, tmp_path
):
    loader = accelerator.prepare(DataLoader(ids, 1000))
    interrupted(loader, 2)
    accelerator.load_state(accelerator.save_state(tmp_path))
    assert len(flat(loader)) == 5000
    monkeypatch.setattr(Accelerator, "device", torch.device("meta"))
    assert {batch.device.type for batch in accelerator.prepare(DataLoader(ids, 1000))} == {"cpu"}
    assert next(iter(accelerator.prepare(DataLoader(ids, 1000, device="meta")))).is_meta


def test_only_our_prepare_syncs_gradients_on_the_last_batch(ids):
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)

    def syncs(loader):
        for _ in loader:
            with accelerator.accumulate():
                yield accelerator.sync_gradients

    inner = [False, False, True, False]
    assert list(syncs(prepare(accelerator, DataLoader(ids, 1000)))) == [*inner, True]
    assert list(syncs(accelerator.prepare(DataLoader(ids, 1000)))) == [*inner, False]


def test_skip_first_batches_after_load_state_loses_rows(accelerator, ids, tmp_path):
    loader = prepare(accelerator, DataLoader(ids, 1000))
    interrupted(loader, 2)
    folder = accelerator.save_state(tmp_path)
    accelerator.load_state(folder)
    assert flat(loader) == list(range(2000, 5000))
    accelerator.load_state(folder)
    assert sum(batch.numel() for batch in skip_first_batches(loader, 2)) < 3000


def sliced(dataset, rank, **options):
    loader = torch.utils.data.DataLoader(dataset, 250, **options)
    return flat(prepare_data_loader(loader, num_processes=2, process_index=rank))


@pytest.mark.parametrize("workers", [0, 1])
def test_accelerate_may_not_shard_a_shard_again(ids, workers):
    with pytest.raises(ConfigError, match=r"shard a shard.*fastcass\.accelerate\.prepare"):
        sliced(CassandraIterableDataset(ids, rank=0, world_size=2), 0, num_workers=workers)


def test_accelerate_may_slice_only_what_all_ranks_read_in_one_order(ids):
    with pytest.raises(ConfigError, match="in_order=False"):
        sliced(CassandraIterableDataset(ids, in_order=False), 0)
    whole = [sliced(CassandraIterableDataset(ids, shuffle=True), rank) for rank in range(2)]
    assert sorted(whole[0] + whole[1]) == list(range(5000))
