"""Small data and configs that many tests share."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image
from safetensors.torch import load_file
from typer.testing import CliRunner

from raytune_reg.cli import app
from raytune_reg.config.loading import load_space
from raytune_reg.methods.base import Setup
from raytune_reg.pipeline.inputs import TRAIN_AND_VAL, load_inputs
from raytune_reg.runs.journal import Journal
from raytune_reg.runs.store import Store
from raytune_reg.settings import TrainSettings
from raytune_reg.tasks.val_scores import POSTERIOR_SCORE
from raytune_reg.training.ranks import Ranks
from raytune_reg.training.trainer import Trainer

CLASSES = ("blue", "green", "red")
CPU = Ranks(torch.device("cpu"))
COMMAND = [sys.executable, "-m", "raytune_reg"]
TINY_MODEL = {"name": "test_resnet", "pretrained": False, "image_size": 32}
TOY = {"model": TINY_MODEL, "data.noise.auxiliary": TINY_MODEL, "train.device": "cpu"}
"""Overrides that shrink a shipped space."""


def write_images(root, count, classes=CLASSES, seed=0):
    rng = np.random.default_rng(seed)
    for index, name in enumerate(classes):
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = rng.integers(0, 200, (*rng.integers(28, 48, 2), 3))
            pixels[..., (2 - index) % 3] += rng.integers(5, 55)
            Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{number}.png")
    return root


def tiny(data, methods=None, search=None, **train):
    """A config that trains an epoch in a few hundredths of a second, and downloads nothing.

    Its precision is pinned, since `auto` means bf16 on some processors and fp32 on others.
    """
    return {
        "data": {"path": str(data)},
        "model": dict(TINY_MODEL),
        "train": {"epochs": 2, "batch_size": 9, "lr": 3e-3, "device": "cpu", "precision": "fp32", **train},
        "methods": methods or {},
        "search": search or {},
    }


def make_trainer(tree, ranks=CPU):
    space = load_space(tree, {})
    inputs, config = load_inputs(space.default), space.default
    return Trainer(config, *inputs.for_trial(config), ranks)


def run_epochs(trainer, epochs):
    history = []
    for epoch in epochs:
        list(trainer.train_epoch(epoch))
        history.append(trainer.end_epoch() | trainer.validate().scalars)
    return history


def setup_of(model, labels):
    return Setup(model, labels, TrainSettings(), images=None)


def config_file(folder, tree):
    path = folder / "space.yaml"
    path.write_text(json.dumps(tree))
    return path


def invoke(*arguments):
    """Run a command in this process. An error that the command would print as a traceback is raised."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def cli(*arguments, **options):
    """Run a command in a process of its own, which takes seconds to start."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options)


def start_cli(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def events(run, kind=None):
    lines = [line for path in sorted(run.glob("journal/*.jsonl")) for line in path.read_bytes().split(b"\n")[:-1]]
    return [event for event in map(json.loads, lines) if kind in (None, event["event"])]


def exported_weights(run):
    return load_file(Path(run, "model/model.safetensors"))


def wait_until(condition, seconds=120, pause=0.05):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "timed out"
        time.sleep(pause)


def small_search(data, trials=4, epochs=4, **search):
    methods = {
        "constraint": {"radius": {"loguniform": [0.01, 1]}},
        "self_labeling": {"correct_epoch": 2, "threshold": 0.34, "reweight_epoch": {"choice": [1, 2, 3]}},
    }
    # Trial 0 runs to its end, so that a test has time to interrupt it.
    return tiny(data, methods, {"trials": trials, "flat_epochs": epochs, **search}, epochs=epochs)


def assert_every_trial_accounted_for(run, trials):
    """Each started once and ended once, with no epoch missing or repeated."""
    assert [event["trial"] for event in events(run, "trial_started")] == list(range(trials))
    ends = events(run, "trial_ended")
    assert sorted(event["trial"] for event in ends) == list(range(trials))
    assert {event["status"] for event in ends} <= {"complete", "pruned"}, ends
    for trial in Journal(Store(run)).history.trials:
        epochs = [epoch.epoch for epoch in trial.epochs]
        assert epochs == list(range(1, len(epochs) + 1))
    assert json.loads((run / "summary.json").read_text())["trials"] == trials


def curves(run, trial):
    """Shared epochs included."""
    return [epoch.metrics for each in Journal(Store(run)).history.trials[trial:][:1] for epoch in each.epochs]


def uninterrupted_curves(run, trial):
    """The same trial, trained here in one go on one thread."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        config, recorded = load_space(events(run, "trial_started")[trial]["config"], {}).default, curves(run, trial)
        inputs = load_inputs(config)
        model, data = inputs.for_trial(config)
        if POSTERIOR_SCORE in recorded[0]:
            data = replace(data, val_posterior=inputs.audit(config, TRAIN_AND_VAL).posterior[len(data.train_labels) :])
        return run_epochs(Trainer(config, model, data, CPU), range(1, len(recorded) + 1))
    finally:
        torch.set_num_threads(threads)


def family_of(pid=None):
    """A process's living descendants, with their name and command line in `.info`. Safe while they come and go."""
    pids = {child.pid for child in psutil.Process(pid).children(recursive=True)}
    found = psutil.process_iter(["name", "cmdline", "status"])
    return [process for process in found if process.pid in pids and process.info["status"] != "zombie"]


def survivors(processes, seconds):
    alive = []
    for process in psutil.wait_procs(processes, timeout=seconds)[1]:
        with suppress(psutil.NoSuchProcess):
            alive += [process] * (process.status() != "zombie")
    return alive
