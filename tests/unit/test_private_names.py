"""The private names of other libraries that fastcass uses still exist in the installed versions.

Most are looked up with a fallback, or on the call stack, so a rename would fail silently.
"""

import importlib.util
import inspect
import subprocess
import sys

import pytest
from cassandra import policies, util


def test_the_drivers_sets_and_maps_keep_their_items_in_a_list():
    assert util.SortedSet([2, 1])._items == [1, 2]
    assert util.OrderedMap([("a", 1)])._items == [("a", 1)]


def test_the_drivers_policies_hold_the_one_that_they_wrap():
    inner = policies.DCAwareRoundRobinPolicy("dc1")
    assert policies.TokenAwarePolicy(inner)._child_policy is inner
    assert policies.HostFilterPolicy(inner, bool)._child_policy is inner


def test_torch_has_a_default_store_and_a_list_of_named_groups():
    dist = pytest.importorskip("torch.distributed")
    assert callable(dist.distributed_c10d._get_default_store)
    assert isinstance(dist.distributed_c10d._world.pg_map, dict)
    assert hasattr(dist.ProcessGroup, "group_desc")


def test_lightnings_fit_loop_has_what_checkpointing_uses():
    lightning = pytest.importorskip("lightning")
    loop = lightning.Trainer(logger=False, accelerator="cpu").fit_loop
    assert loop._combined_loader_states_to_load == []
    assert callable(loop._load_combined_loader_states)
    assert hasattr(loop, "_data_fetcher")
    assert "_batches_that_stepped" in loop.state_dict()["epoch_loop.state_dict"]
    assert lightning.Trainer._run.__qualname__ == "Trainer._run"


def test_accelerate_has_its_shared_states_and_tracks_loaders():
    accelerate = pytest.importorskip("accelerate")
    assert isinstance(accelerate.state.PartialState._shared_state, dict)
    assert isinstance(accelerate.state.AcceleratorState._shared_state, dict)
    assert callable(accelerate.state.GradientState._add_dataloader)
    assert callable(accelerate.state.GradientState._remove_dataloader)
    assert "_is_accelerate_prepared" in inspect.getsource(
        accelerate.Accelerator.prepare_data_loader
    )


@pytest.mark.parametrize(
    ("constant", "module"),
    [
        ("FABRIC_LOADER", "lightning.fabric.wrappers"),
        ("_LIGHTNING_TRAINER", "lightning.pytorch.trainer.trainer"),
        ("_ACCELERATE_DISPATCHER", "accelerate.data_loader"),
        ("_ACCELERATE_SLICER", "accelerate.data_loader"),
    ],
)
def test_the_classes_that_are_looked_for_on_the_stack_exist(constant, module):
    caller = getattr(pytest.importorskip("fastcass.torch._trainers"), constant)
    defined = getattr(pytest.importorskip(module), caller.name)
    assert defined.__qualname__ == caller.name
    assert defined.__module__.partition(".")[0] in caller.packages


@pytest.mark.parametrize(
    ("constant", "module"),
    [
        ("KERAS_ADAPTER", "keras.src.trainers.data_adapters.torch_data_loader_adapter"),
        ("RAY_LOADER", "ray.train.torch.train_loop_utils"),
    ],
)
@pytest.mark.slow
def test_the_classes_of_keras_and_ray_exist(constant, module, monkeypatch):
    """They are imported in a subprocess, because they change the process that loads them."""
    caller = getattr(pytest.importorskip("fastcass.torch._trainers"), constant)
    package = module.partition(".")[0]
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")
    assert package in caller.packages
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    subprocess.run([sys.executable, "-c", f"from {module} import {caller.name}"], check=True)
