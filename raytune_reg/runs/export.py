"""Turns the winning trial into the run's model, config and summary."""

import io
import json
import platform
import tempfile
import time
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from raytune_reg.config.files import dump_yaml
from raytune_reg.errors import UserError
from raytune_reg.models.classifier import Classifier
from raytune_reg.models.loading import load_classifier, save_classifier
from raytune_reg.reporting import label_issues
from raytune_reg.runs import tables
from raytune_reg.runs.events import FORMAT_VERSION
from raytune_reg.runs.history import Trial
from raytune_reg.runs.run_folder import TRIALS, RunFolder
from raytune_reg.runs.store import Store

_SUMMARY = "summary.json"
_MODEL_FILES = ("model.safetensors", "config.json")
_LIBRARIES = ("raytune_reg", "torch", "torchvision", "timm", "ray", "optuna")


@dataclass(frozen=True)
class Result:
    """What `tune` and `train` return."""

    summary: dict[str, Any]
    """The content of summary.json."""
    store: Store = field(repr=False)

    @property
    def folder(self) -> str:
        return self.store.address

    @property
    def best_config(self) -> dict[str, Any]:
        return self.summary["best_config"]

    @property
    def val_accuracy(self) -> float | None:
        return self.summary["val_accuracy"]

    @property
    def test_accuracy(self) -> float | None:
        return self.summary["test_accuracy"]

    @property
    def val_score(self) -> float | None:
        """In the run's `train.metric`."""
        return self.summary[f"val_{self.summary.get('metric', 'accuracy')}"]

    @property
    def test_score(self) -> float | None:
        return self.summary[f"test_{self.summary.get('metric', 'accuracy')}"]

    @property
    def halted(self) -> str | None:
        """Why the run stopped before its end, if it did."""
        return self.summary["halted"]

    @cached_property
    def trials(self) -> pd.DataFrame:
        return tables.from_parquet(self.store.read(TRIALS)).to_pandas()

    @cached_property
    def label_issues(self) -> pd.DataFrame:
        text = dict.fromkeys(("path", "given_label", "suggested_label", "text"), str)
        return pd.read_csv(io.BytesIO(self.store.read(label_issues.FILE)), dtype=text, keep_default_na=False)

    @cached_property
    def model(self) -> nn.Module:
        """The exported timm model, in eval mode."""
        return open_model(self.store).net


def export_model(store: Store, model: Classifier) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        save_classifier(model, Path(scratch))
        for name in _MODEL_FILES:
            store.write(f"model/{name}", Path(scratch, name).read_bytes())


def summarize(
    run: RunFolder, winner: Trial, config: dict[str, Any], findings: dict[str, Any], refit_epochs: int
) -> dict[str, Any]:
    assert winner.best
    history, shown = run.history, ("accuracy", run.history.metric)
    default = None if history.trials[0].failed else history.trials[0].peak
    if len(relabelling := tables.relabelling_table(winner)):
        run.store.write("relabelling.csv", tables.to_csv(relabelling))
    return {
        "format_version": FORMAT_VERSION,
        "metric": history.metric,
        **findings,
        "best_trial": winner.number,
        "best_epoch": winner.best.epoch,
        **{f"default_val_{name}": default.metrics.get(f"val/{name}") if default else None for name in shown},
        "trials": len(history.trials),
        "epochs_trained": history.epochs_trained + refit_epochs,
        "refit_epochs": refit_epochs,
        "seconds": round(history.seconds_at(time.time()), 1),
        "trial_seconds": round(sum(epoch.seconds for trial in history.trials for epoch in trial.epochs), 1),
        "halted": history.halted,
        "best_config": config,
        "versions": versions(),
    }


def write_summary(run: RunFolder, summary: dict[str, Any]) -> Result:
    summary = summary | {"seconds": round(run.history.seconds_at(time.time()), 1)}
    run.store.write("best.yaml", dump_yaml(summary["best_config"]).encode())
    run.store.write(_SUMMARY, json.dumps(summary, indent=2).encode() + b"\n")
    return Result(summary, run.store)


def stored_summary(store: Store) -> dict[str, Any]:
    """Empty if there is none."""
    return json.loads(store.read(_SUMMARY)) if store.exists(_SUMMARY) else {}


def current_result(run: RunFolder) -> Result | None:
    """The stored one, if nothing has happened since."""
    stored, history = stored_summary(run.store), run.history
    if not stored or stored["halted"]:
        return None
    searched = stored["trials"], stored["epochs_trained"] - stored.get("refit_epochs", 0)
    return Result(stored, run.store) if searched == (len(history.trials), history.epochs_trained) else None


def open_model(store: Store) -> Classifier:
    """From a run folder, or from its model folder alone."""
    folder = next((f for f in ("model/", "") if all(store.exists(f + name) for name in _MODEL_FILES)), None)
    if folder is None:
        problem = "holds no exported model" if store.exists("") else "no such run folder"
        raise UserError(f"{store.address}: {problem}.")
    if store.is_local:
        return load_classifier(Path(store.root, folder))
    with tempfile.TemporaryDirectory() as scratch:
        for name in _MODEL_FILES:
            Path(scratch, name).write_bytes(store.read(folder + name))
        return load_classifier(Path(scratch))


def versions() -> dict[str, str | None]:
    return {"python": platform.python_version(), **{name: _version(name) for name in _LIBRARIES}}


def _version(library: str) -> str | None:
    try:
        return version(library)
    except PackageNotFoundError:  # one run on one worker needs neither Ray nor Optuna
        return None
