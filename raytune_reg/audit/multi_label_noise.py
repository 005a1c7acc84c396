"""Infers which labels of multi-label data are wrong, from scores that have not seen the image's own labels."""

import torch
from torch import Tensor

from raytune_reg.audit.findings import SUSPECT_ABOVE, LabelAudit

_RATES = (0.002, 0.01, 0.025, 0.05, 0.1, 0.2)
_EVIDENCE = 2.0
"""The log likelihood that each higher rate of errors must gain over the one before."""
_STEPS, _RIDGE = 10, 0.1


def infer_errors(scores: Tensor, labels: Tensor) -> LabelAudit:
    """Audit the labels. A label's true presence is a logistic function of its score, and all share one error rate."""
    standard = (scores - scores.mean(0)) / scores.std(0).clamp(min=1e-12)
    inputs, given = torch.stack([standard, torch.ones_like(standard)], 2), labels.float()
    odds, slopes = given.mean(0).clamp(1e-6, 1 - 1e-6).logit().exp(), scores.new_zeros(scores.shape[1], 2)
    best = -torch.inf, given
    for steps_up, rate in enumerate(_RATES):
        # Assume as many missed labels as added ones, or every occurrence of a rare label would look like an error.
        missed, added = rate / odds.clamp(min=1), rate * odds.clamp(max=1)
        slopes = _fit(inputs, given, missed, added, slopes)
        true = (inputs * slopes).sum(2).sigmoid()
        right = torch.where(labels, true * (1 - missed), (1 - true) * (1 - added))
        wrong = torch.where(labels, (1 - true) * added, true * missed)
        either = right + wrong + 1e-12
        if (evidence := either.log().sum().item() - _EVIDENCE * steps_up) > best[0]:
            best = evidence, wrong / either
    wrong = best[1]
    worst = wrong.amax(1)
    # The alternative flips the image's most doubtful label, and any other that is suspect.
    return LabelAudit(labels, given, worst, labels ^ ((wrong > SUSPECT_ABOVE) | (wrong == worst[:, None])), None)


def _fit(inputs: Tensor, given: Tensor, missed: Tensor, added: Tensor, slopes: Tensor) -> Tensor:
    """Fit the slope and intercept of every label at once, by Fisher scoring."""
    for _ in range(_STEPS):
        true = (inputs * slopes).sum(2).sigmoid()
        yes, rise = added + (1 - missed - added) * true, (1 - missed - added) * true * (1 - true)
        weights = rise / (yes * (1 - yes) + 1e-12)
        gradient = ((weights * (given - yes))[..., None] * inputs).sum(0) - _RIDGE * slopes
        curvature = torch.einsum("nkf,nkg->kfg", (weights * rise)[..., None] * inputs, inputs) + _RIDGE * torch.eye(2)
        slopes = slopes + torch.linalg.solve(curvature, gradient).clamp(-1, 1)
    return slopes
