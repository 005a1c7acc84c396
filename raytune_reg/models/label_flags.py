"""For multi-label data: from scores that have not seen an image's labels to a belief about each yes and no."""

from dataclasses import dataclass

import torch
from torch import Tensor

from raytune_reg.models.label_noise import SUSPECT_ABOVE

_PRIOR_ERRORS = 0.05
"""Assumed of each label: that share of its yeses is wrong, and as many are missing."""
_NEWTON_STEPS = 25


@dataclass(frozen=True)
class FlagBeliefs:
    wrong: Tensor
    """[images, labels]: the probability that the given yes or no is wrong."""
    labels: Tensor
    transition = None

    @property
    def posterior(self) -> Tensor:
        """What training starts from. The rates of error are only assumed, so it keeps the given labels."""
        return self.labels.float()

    @property
    def doubts(self) -> Tensor:
        return self.wrong.amax(1)

    @property
    def suspects(self) -> Tensor:
        return self.doubts > SUSPECT_ABOVE

    @property
    def alternatives(self) -> Tensor:
        """With the most doubtful choice reversed, and any other that is suspect."""
        return self.labels ^ ((self.wrong > SUSPECT_ABOVE) | (self.wrong == self.doubts[:, None]))


def infer_wrong_flags(scores: Tensor, labels: Tensor) -> FlagBeliefs:
    log_odds, share = _log_odds(scores, labels), labels.float().mean(0).clamp(1e-6, 1 - 1e-6)
    # A no is seldom turned into a yes of a rare label, or each of those would look wrong.
    against = torch.where(labels, share.logit().clamp(max=0) - log_odds, log_odds - share.logit().clamp(min=0))
    return FlagBeliefs((against + torch.tensor(_PRIOR_ERRORS).logit()).sigmoid(), labels)


def _log_odds(scores: Tensor, labels: Tensor) -> Tensor:
    """Platt's scaling: for each label a logistic regression on its score. A slope below zero is chance."""
    standard = (scores - scores.mean(0)) / scores.std(0).clamp(min=1e-12)
    inputs, fitted = torch.stack([standard, torch.ones_like(standard)], 2), scores.new_zeros(scores.shape[1], 2)
    for _ in range(_NEWTON_STEPS):
        p = (inputs * fitted).sum(2).sigmoid()
        gradient = torch.einsum("nk,nkf->kf", labels.float() - p, inputs) - fitted / 10
        curvature = torch.einsum("nk,nkf,nkg->kfg", p * (1 - p), inputs, inputs) + torch.eye(2) / 10
        fitted += torch.linalg.solve(curvature, gradient).clamp(-1, 1)
        fitted[:, 0].clamp_(min=0)
    return (inputs * fitted).sum(2)
