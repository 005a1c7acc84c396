"""Searches on one real Ray, which the caller has started. Each worker takes seconds to load, so most tests use one."""

import re
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import (
    TOY,
    assert_every_trial_accounted_for,
    curves,
    events,
    exported_weights,
    small_search,
    tiny,
    uninterrupted_curves,
)

import raytune_reg
from raytune_reg import methods
from raytune_reg.execution.local import LocalExecutor
from raytune_reg.execution.ray import tuner
from raytune_reg.execution.ray.cluster import ray_session

ONE_WORKER = {"search.concurrency": 1, "search.cpus_per_worker": 1}


@pytest.fixture(scope="module", autouse=True)
def shared_ray():
    with ray_session(None, cpus=2, gpus=0):
        yield


def test_the_method_in_the_docs_is_searched_on_workers_that_lack_its_file(data, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/own-method.md").read_text()
    (tmp_path / "my_method.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.setattr(methods, "registered", {})
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        import my_method
    (tmp_path / "my_method.py").unlink()
    result = my_method.search(data, out=tmp_path / "run", overrides=TOY | ONE_WORKER, epochs=1, trials=3, quiet=True)
    assert result.trials.status.tolist() == ["complete"] * 3
    assert len({event["metrics"]["loss/total"] for event in events(tmp_path / "run", "epoch_done")}) == 3


def test_auto_gives_the_same_model_on_ray_as_in_this_process(data, tmp_path, monkeypatch, capsys):
    options = {"data": data, "trials": 4, "epochs": 2, "overrides": TOY | ONE_WORKER}
    on_ray = raytune_reg.tune(out=tmp_path / "ray", **options)
    assert "at a time" in capsys.readouterr().out
    monkeypatch.setattr("raytune_reg.pipeline.run.choose_executor", lambda *_: LocalExecutor())
    here = raytune_reg.tune(out=tmp_path / "here", quiet=True, **options)
    assert_every_trial_accounted_for(tmp_path / "ray", 4)
    assert all(curves(tmp_path / "ray", trial) == curves(tmp_path / "here", trial) for trial in range(4))
    assert (on_ray.summary["trained_on_val"], on_ray.summary["soup"]) == (True, here.summary["soup"])
    torch.testing.assert_close(exported_weights(on_ray.folder), exported_weights(here.folder))


def test_the_cells_of_a_comparison_share_a_worker(data, tmp_path, capsys):
    spaces = {"plain": tiny(data), "gce": tiny(data, {"gce": {}})}
    result = raytune_reg.compare(spaces, noise=[0.2], seeds=2, out=tmp_path, overrides=ONE_WORKER)
    assert "at a time" in capsys.readouterr().out
    assert result.table.seeds.tolist() == [2, 2]
    runs = list(tmp_path.glob("cells/*/*/seed-*"))
    assert [curves(run, 0) == uninterrupted_curves(run, 0) for run in runs] == [True] * 4


def test_a_deadline_that_passes_stops_the_workers_and_leaves_a_model(data, tmp_path, monkeypatch):
    """On the driver's clock each epoch takes 25 minutes, and the workers know nothing of that."""
    clock = SimpleNamespace(time=lambda: time.time() + 25 * 60 * len(events(tmp_path, "epoch_done")))
    monkeypatch.setattr(tuner, "time", clock)
    tree = small_search(data, trials=1000, epochs=50)
    result = raytune_reg.tune(tree, out=tmp_path, time_budget="1h", overrides=ONE_WORKER, quiet=True)
    assert (result.halted, result.summary["epochs_trained"]) == ("time budget", 3)
    assert "running" not in set(result.trials.status)
    assert raytune_reg.evaluate(result, data, split="val").accuracy == result.val_accuracy


def test_workers_share_epochs(data, tmp_path):
    late = {"gce": {"truncate_epoch": {"choice": [2, 4]}, "threshold": {"choice": [0.33, 0.4]}}}
    search = {"trials": 99, "prune": False, "concurrency": 2, "cpus_per_worker": 1}
    result = raytune_reg.tune(tiny(data, late, search, epochs=5, schedule="constant"), out=tmp_path, quiet=True)
    assert_every_trial_accounted_for(tmp_path, 4)
    assert (
        result.summary["epochs_trained"]
        == len(events(tmp_path, "epoch_done"))
        == 20 - result.trials.shared_epochs.sum()
        < 20
    )
    assert all(curves(tmp_path, trial) == uninterrupted_curves(tmp_path, trial) for trial in range(4))
