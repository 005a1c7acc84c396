"""Interruptions and faults on one machine."""

import os
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    assert_every_trial_accounted_for,
    cli,
    config_file,
    curves,
    events,
    exported_weights,
    family_of,
    small_search,
    start_cli,
    survivors,
    tiny,
    uninterrupted_curves,
    wait_until,
)

import raytune_reg
from raytune_reg import SearchFailed, UserError, methods
from raytune_reg.methods.base import Method
from raytune_reg.runs.locking import locked
from raytune_reg.runs.store import Store

METHODS = {"self_labeling": {"correct_epoch": 1, "threshold": 0.34}, "sefar": {}}


@pytest.mark.slow
def test_a_search_survives_a_lost_worker_ctrl_c_and_a_killed_driver_and_can_be_extended(data, tmp_path):
    run = tmp_path / "run"
    space = config_file(tmp_path, small_search(data, trials=6, epochs=60, concurrency=2, cpus_per_worker=1))
    command = "tune", "--space", space, "--out", run, "--resume"

    def after_more_epochs(count):
        target = len(events(run, "epoch_done")) + count
        wait_until(lambda: len(events(run, "epoch_done")) >= target)

    driver = start_cli(*command)
    after_more_epochs(5)
    for child in family_of(driver.pid):
        if "TrialActor" in " ".join(child.info["cmdline"] or []):
            child.kill()
    after_more_epochs(8)
    driver.send_signal(signal.SIGINT)
    assert driver.wait(60) == 130
    assert "best model so far" in driver.stdout.read()
    assert (run / "model/model.safetensors").is_file()

    driver = start_cli(*command)
    after_more_epochs(10)
    children = family_of(driver.pid)
    driver.kill()
    assert not survivors(children, 30)

    assert cli("tune", "--out", run, "--resume", "--trials", 8).returncode == 0
    assert_every_trial_accounted_for(run, 8)
    for trial in 0, 1:
        assert curves(run, trial) == uninterrupted_curves(run, trial)


def test_sigterm_exports_and_resume_ends_with_the_same_weights(data, tmp_path):
    tree, run = tiny(data, METHODS, epochs=40), tmp_path / "run"
    process = start_cli("train", "--config", config_file(tmp_path, tree), "--out", run)
    wait_until(lambda: len(events(run, "epoch_done")) >= 2)
    process.terminate()
    assert process.wait(60) == 130
    assert (run / "summary.json").is_file()
    assert len(events(run, "epoch_done")) < 40
    with (run / "journal/000000.jsonl").open("a") as journal:
        journal.write('{"time": 1, "ev')  # as a crash in mid-write leaves it
    resumed = raytune_reg.train(tree, out=run.rename(tmp_path / "moved"), resume=True, quiet=True)
    straight = raytune_reg.train(tree, out=tmp_path / "straight", quiet=True)
    assert curves(tmp_path / "moved", 0) == curves(tmp_path / "straight", 0)
    torch.testing.assert_close(resumed.model.state_dict(), straight.model.state_dict(), rtol=0, atol=0)


def test_a_full_disk_corrupts_nothing(data, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))  # room for the weights, but not for Adam's state
    try:
        with pytest.raises(SearchFailed, match="cannot use the checkpoints"):
            raytune_reg.train(tiny(data), out=tmp_path, quiet=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.glob("checkpoints/*")) == []
    raytune_reg.train(tiny(data), out=tmp_path, resume=True, quiet=True)
    assert_every_trial_accounted_for(tmp_path, 1)


def test_a_passing_fault_in_a_single_run_keeps_its_epochs(data, tmp_path, monkeypatch):
    faults = [MemoryError("out of memory")]

    class Flaky(Method):
        def start_epoch(self, epoch):
            if epoch == 3 and faults:
                raise faults.pop()

    monkeypatch.setattr(methods, "registered", {"flaky": Flaky})
    tree = tiny(data, {"flaky": {}}, epochs=4)
    with pytest.raises(SearchFailed, match="out of memory"):
        raytune_reg.train(tree, out=tmp_path, quiet=True)
    raytune_reg.train(tree, out=tmp_path, resume=True, quiet=True)
    assert_every_trial_accounted_for(tmp_path, 1)


@pytest.mark.slow
def test_a_trial_that_raises_or_kills_its_worker_is_recorded_and_the_search_goes_on(data, tmp_path, monkeypatch):
    class Doomed(Method):
        class Settings(Method.Settings):
            fate: str = "fine"

        def start_epoch(self, epoch):
            if self.settings.fate == "raises":
                raise MemoryError("out of memory")
            if self.settings.fate == "dies":
                os.kill(os.getpid(), signal.SIGKILL)

    Doomed.__module__ = "__main__"  # as in a script: workers cannot import this file
    monkeypatch.setattr(methods, "registered", {"doomed": Doomed})
    tree = tiny(data, {"doomed": {"fate": {"choice": ["fine", "raises", "dies"]}}})
    trials = raytune_reg.tune(tree, out=tmp_path, quiet=True).trials.set_index("methods.doomed.fate")
    assert trials.status.to_dict() == {"fine": "complete", "raises": "failed", "dies": "failed"}
    assert "out of memory" in trials.reason["raises"]
    assert "died" in trials.reason["dies"]


def test_a_finished_run_is_not_trained_again(finished_run, tmp_path):
    again = raytune_reg.train(out=shutil.copytree(finished_run.folder, tmp_path / "run"), resume=True, seed=np.int64(0))
    assert (again.summary["epochs_trained"], again.test_accuracy) == (6, finished_run.test_accuracy)


def test_a_changed_finish_is_done_again_on_a_finished_run(data, tmp_path):
    def tune(out, use_val, **options):
        search = {"trials": 2, "finish": {"use_val": use_val}}
        tree = tiny(data, {"linear_probe": {}}, search, lr={"uniform": [1e-3, 1e-2]})
        summary = raytune_reg.tune(tree, out=tmp_path / out, quiet=True, **options).summary
        return summary["trained_on_val"], exported_weights(tmp_path / out)

    fresh = {use_val: tune(str(use_val), use_val) for use_val in (False, True)}
    assert not torch.equal(fresh[False][1]["fc.weight"], fresh[True][1]["fc.weight"])
    for use_val in False, True:
        run = str(not use_val)
        searched = events(tmp_path / run, "epoch_done")
        trained_on_val, weights = tune(run, use_val, resume=True)
        assert (trained_on_val, events(tmp_path / run, "epoch_done")) == (use_val, searched)
        torch.testing.assert_close(weights, fresh[use_val][1], rtol=0, atol=0)


def test_a_resume_sweeps_what_a_killed_export_left_and_nothing_else(finished_run, tmp_path):
    run = shutil.copytree(finished_run.folder, tmp_path / "run")
    for name in f"model/model.safetensors.{'0a' * 16}.partial", f"summary.json.{'f1' * 16}.partial", "model/my.partial":
        (run / name).write_bytes(b"half")
    raytune_reg.train(out=run, resume=True, quiet=True)
    assert list(run.rglob("*.partial")) == [run / "model/my.partial"]


def test_a_changed_space_or_image_is_refused_by_name(finished_run, data, tmp_path):
    run, moved = shutil.copytree(finished_run.folder, tmp_path / "run"), shutil.copytree(data, tmp_path / "data")
    with pytest.raises(UserError, match=r"train\.lr was 0\.003 and is now 0\.1"):
        raytune_reg.train(tiny(data, epochs=6, lr=0.1), out=run, resume=True)
    assert raytune_reg.train(tiny(moved, epochs=6), out=run, resume=True).best_config["data"]["path"] == str(moved)
    shutil.copy(moved / "train/red/0.png", moved / "train/red/1.png")
    with pytest.raises(UserError, match=r"changed data.*train/red/1\.png"):
        raytune_reg.train(tiny(moved, epochs=6), out=run, resume=True)


def test_a_second_process_is_refused(finished_run):
    with locked(Store(Path(finished_run.folder))), pytest.raises(UserError, match="another process"):
        raytune_reg.train(out=finished_run.folder, resume=True)
