"""The labels to re-check."""

import pandas as pd
import torch
from torch import Tensor

from raytune_reg.audit.label_noise import SUSPECT_ABOVE, Beliefs
from raytune_reg.audit.multi_label_noise import FlagBeliefs
from raytune_reg.data import label_sets
from raytune_reg.data.samples import Samples

FILE = "label_issues.csv"

_MARGIN_WEIGHT = 0.5
"""In log odds, for each standard deviation."""


def find_label_issues(samples: Samples, beliefs: Beliefs | FlagBeliefs, margins: list[Tensor]) -> pd.DataFrame:
    """Likeliest error first, indexed by position in train and then val. `margins` are the winner's, for each split."""
    doubts = _with_margins(beliefs.doubts, torch.cat([_standardised(part) for part in margins]))
    flagged = doubts > SUSPECT_ABOVE
    suggested = beliefs.labels.clone()
    suggested[flagged] = beliefs.alternatives[flagged]

    def cells(column: str) -> list[str]:
        return [cell for split in ("train", "val") for cell in samples.column(split, column).to_pylist()]

    table = pd.DataFrame(
        {
            "path": cells("path"),
            "given_label": cells("label"),
            "suggested_label": label_sets.decode(suggested.numpy(), samples.classes),
            "score": doubts.double().numpy().round(4),
            "flagged": flagged.numpy(),
            **({"text": cells("text")} if samples.is_text else {}),
        }
    )
    return table.iloc[doubts.argsort(descending=True, stable=True).numpy()]


def _with_margins(doubts: Tensor, margins: Tensor) -> Tensor:
    """Training has seen these labels, so its margins only reorder the doubts. Their sizes stay the probe's."""
    odds = doubts.logit(eps=1e-7).where(doubts > 0, -torch.inf) - _MARGIN_WEIGHT * margins
    return torch.empty_like(doubts).scatter_(0, odds.argsort(stable=True), doubts.sort().values)


def _standardised(values: Tensor) -> Tensor:
    values = values.float().cpu()
    return ((values - values.mean()) / values.std(correction=0)).nan_to_num(0.0, 0.0, 0.0) if len(values) else values
