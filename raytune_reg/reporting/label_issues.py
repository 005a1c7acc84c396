"""Builds the table of labels to re-check."""

import pandas as pd
import torch
from torch import Tensor

from raytune_reg.audit.findings import SUSPECT_ABOVE, LabelAudit
from raytune_reg.data import label_sets
from raytune_reg.data.samples import Samples

_MARGIN_WEIGHT = 0.5
"""How far one standard deviation of the margin shifts the log odds that a label is wrong."""


def find_label_issues(samples: Samples, audit: LabelAudit, margins: list[Tensor]) -> pd.DataFrame:
    """List the train and val samples by id, likeliest error first. `margins` are the winner's, for each split."""
    scores = _reordered_by_margins(audit.error_probabilities, torch.cat([_standardised(part) for part in margins]))
    flagged = scores > SUSPECT_ABOVE
    suggested = audit.labels.clone()
    suggested[flagged] = audit.alternatives[flagged]
    rows = samples.rows(["train", "val"]).to_pandas().set_index("id")
    table = rows[["split", "path"]].assign(
        given_label=rows["label"],
        suggested_label=label_sets.decode(suggested.numpy(), samples.classes),
        score=scores.double().numpy().round(4),
        flagged=flagged.numpy(),
        **rows.filter(["text"]),
    )
    return table.iloc[scores.argsort(descending=True, stable=True).numpy()]


def _reordered_by_margins(probabilities: Tensor, margins: Tensor) -> Tensor:
    """Reassign the audit's probabilities among the images. Training saw the labels, so margins only affect order."""
    odds = probabilities.logit(eps=1e-7).where(probabilities > 0, -torch.inf) - _MARGIN_WEIGHT * margins
    return torch.empty_like(probabilities).scatter_(0, odds.argsort(stable=True), probabilities.sort().values)


def _standardised(values: Tensor) -> Tensor:
    values = values.float().cpu()
    return ((values - values.mean()) / values.std(correction=0)).nan_to_num(0.0, 0.0, 0.0) if len(values) else values
