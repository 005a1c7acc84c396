"""The result of a run, as Python callers see it."""

import io
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd
from torch import nn

from raytune_reg.runs import tables
from raytune_reg.runs.model_files import open_model
from raytune_reg.runs.run_folder import TRIALS, RunFolder
from raytune_reg.runs.store import Store
from raytune_reg.runs.summary import read_summary

LABEL_ISSUES = "label_issues.csv"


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
        return self.summary[f"val_{self.summary['metric']}"]

    @property
    def test_score(self) -> float | None:
        return self.summary[f"test_{self.summary['metric']}"]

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
        return pd.read_csv(io.BytesIO(self.store.read(LABEL_ISSUES)), dtype=text, keep_default_na=False)

    @cached_property
    def model(self) -> nn.Module:
        """The exported timm model, in eval mode."""
        return open_model(self.store).net


def current_result(run: RunFolder) -> Result | None:
    """Return the stored result, unless the run has gone on since it was written."""
    stored, history = read_summary(run.store), run.history
    if not stored or stored["halted"]:
        return None
    searched = stored["trials"], stored["epochs_trained"] - stored["refit_epochs"]
    return Result(stored, run.store) if searched == (len(history.trials), history.epochs_trained) else None
