"""Searches on a real, private Ray."""

import ipaddress
import json
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from support import (
    COMMAND,
    assert_every_trial_accounted_for,
    config_file,
    events,
    small_search,
    start_cli,
    survivors,
    tiny,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import raytune_reg


@pytest.fixture(scope="module")
def search(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a search é")
    methods = {"constraint": {}, "sefar": {"choice": [None, {"weight": {"choice": [0.1, 1]}}]}}
    search = {"trials": 12, "concurrency": 2, "grace_epochs": 7, "reduction": 4}
    tree = tiny(data, methods, search, epochs=10, lr={"choice": [3e-3, 1e-7, 1e30]}, schedule="constant")
    script = Path(__file__).parents[1] / "scripts/tune.py"
    command = [sys.executable, script, "--space", config_file(folder, tree).name, "--out", "run"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return folder / "run", done


def test_the_trials_table(search):
    table = pd.read_parquet(search[0] / "trials.parquet")
    assert table.trial.tolist() == list(range(9))  # all the configs there are
    assert set(table.status) == {"complete", "pruned", "failed"}
    assert table.loc[0, ["status", "train.lr"]].tolist() == ["complete", 3e-3]
    assert ((table.status == "failed") == (table["train.lr"] == 1e30)).all()
    assert (table["methods.sefar.weight"].isna() == (table["methods.sefar"] == "null")).all()


def test_the_winner_is_exported_at_its_best_epoch(search, data):
    summary = json.loads((search[0] / "summary.json").read_text())
    table = pd.read_parquet(search[0] / "trials.parquet")
    failed = set(table.trial[table.status == "failed"])
    epochs = [epoch for epoch in events(search[0], "epoch_done") if epoch["trial"] not in failed]
    best = max(epochs, key=lambda epoch: (epoch["metrics"]["val/posterior_score"], epoch["epoch"]))
    assert (summary["best_trial"], summary["best_epoch"]) == (best["trial"], best["epoch"])
    assert summary["val_accuracy"] == best["metrics"]["val/accuracy"] == table.val_accuracy[best["trial"]]
    assert summary["epochs_trained"] == table.epochs.sum() - table.shared_epochs.sum() < 6 * 10
    assert raytune_reg.evaluate(search[0], data, split="val").accuracy == summary["val_accuracy"]
    assert raytune_reg.evaluate(search[0], data).accuracy == summary["test_accuracy"]
    assert len(list((search[0] / "checkpoints").iterdir())) == 1


def test_piped_output_is_plain_and_ours(search):
    _, done = search
    assert done.stderr == ""
    assert done.stdout.isascii()
    assert "\x1b" not in done.stdout
    assert "raytune-reg predict run" in done.stdout


def test_hparams_lists_conditional_keys(search):
    content = EventAccumulator(str(search[0] / "tensorboard")).Reload().PluginTagToContent("hparams")
    experiment = metadata.parse_experiment_plugin_data(content[metadata.EXPERIMENT_TAG])
    assert {info.name for info in experiment.hparam_infos} >= {"methods.sefar", "methods.sefar.weight", "train.lr"}


def test_ray_train_workers_reach_the_weights_of_one_and_listen_only_on_loopback(data, tmp_path):
    methods = {"constraint": {"radius": 0.05}, "self_labeling": {"correct_epoch": 1, "threshold": 0.34}, "sefar": {}}
    tree = tiny(data, methods, epochs=12, precision="fp64", freeze_batch_norm=True)
    run = tmp_path / "two"
    process = start_cli("train", "--config", config_file(tmp_path, tree), "--workers-per-trial", 2, "--out", run)
    addresses, children = set(), set()
    while process.poll() is None:
        with suppress(psutil.Error):
            for child in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
                children.add(child)
                addresses |= {found.laddr.ip for found in child.net_connections("tcp") if found.status == "LISTEN"}
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
    assert process.returncode == 0, process.stdout.read()
    assert addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses)
    assert not survivors(children, 10)

    alone = raytune_reg.train(tree, out=tmp_path / "one", quiet=True)
    for ours, theirs in zip(events(run, "epoch_done"), events(tmp_path / "one", "epoch_done"), strict=True):
        assert ours["metrics"] == pytest.approx(theirs["metrics"], abs=1e-9)
    together = raytune_reg.train(out=run, resume=True, quiet=True)
    torch.testing.assert_close(together.model.state_dict(), alone.model.state_dict(), rtol=0, atol=1e-6)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_new_users_local_search_addresses_nothing_but_loopback(data, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    space, trace = config_file(tmp_path, small_search(data, trials=2, epochs=1)), tmp_path / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto", "-o", trace]
    subprocess.run([*strace, *COMMAND, "tune", "--space", space, "--out", tmp_path / "run"], check=True, timeout=240)
    assert_every_trial_accounted_for(tmp_path / "run", 2)
    calls = [line for line in trace.read_text().splitlines() if "AF_INET" in line and " bind(" not in line]
    assert calls
    assert not [line for line in calls if "htons(53)" in line or not ("127.0.0.1" in line or '"::1"' in line)]
