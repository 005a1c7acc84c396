"""Builds the table of labels to re-check."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from raytune_reg.audit.findings import LabelAudit
from raytune_reg.data import label_sets
from raytune_reg.data.samples import Samples
from raytune_reg.runs.summary import Summary

_MARGIN_WEIGHT = 0.5
"""How far one standard deviation of the margin shifts the log odds that a label is wrong."""


def find_label_issues(samples: Samples, audit: LabelAudit, margins: Sequence[Tensor] = ()) -> pd.DataFrame:
    """List the train and val samples by id, likeliest error first. `margins` are a trained model's, for each split."""
    rows = samples.rows(["train", "val"]).to_pandas().set_index("id")
    ranked = rank_labels(audit, lambda labels: label_sets.decode(labels, samples.classes), margins)
    rows = rows.iloc[ranked.index]
    table = pd.concat([rows["path"], ranked.set_axis(rows.index), rows.filter(["text", "split"])], axis=1)
    return table.assign(confirmed=np.where(rows["confirmed"], "yes", ""))


def rank_labels(
    audit: LabelAudit, names_of: Callable[[label_sets.Labels], list[Any]], margins: Sequence[Tensor] = ()
) -> pd.DataFrame:
    """Tabulate an audit, likeliest error first. The index holds each row's position in the audit's arrays."""
    scores, flagged = audit.error_probabilities, audit.suspects
    if margins:
        sources = _reordered_by_margins(scores, torch.cat([_standardised(part) for part in margins]))
        scores, flagged = scores[sources], flagged[sources]
    suggested = audit.labels.clone()
    suggested[flagged] = audit.alternatives[flagged]
    columns = {
        "given_label": names_of(audit.labels.numpy()),
        "suggested_label": names_of(suggested.numpy()),
        "score": scores.double().numpy().round(4),
        "flagged": flagged.numpy(),
    }
    return pd.DataFrame(columns).iloc[scores.argsort(descending=True, stable=True).numpy()]


def flag_figures(issues: pd.DataFrame) -> Summary:
    shares = issues.groupby("split")["flagged"].mean()
    return {"label_noise": shares.round(4).to_dict(), "labels_flagged": int(issues["flagged"].sum())}


def _reordered_by_margins(probabilities: Tensor, margins: Tensor) -> Tensor:
    """Return whose probability each image takes over. Training saw the labels, so margins only affect the order."""
    odds = probabilities.logit(eps=1e-7).where(probabilities > 0, -torch.inf) - _MARGIN_WEIGHT * margins
    return probabilities.argsort(stable=True)[odds.argsort(stable=True).argsort()]


def _standardised(values: Tensor) -> Tensor:
    values = values.float().cpu()
    return ((values - values.mean()) / values.std(correction=0)).nan_to_num(0.0, 0.0, 0.0) if len(values) else values
