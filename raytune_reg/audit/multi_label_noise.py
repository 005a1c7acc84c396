"""Infers which labels of multi-label data are wrong, from scores that have not seen the image's own labels."""

import itertools

import torch
from torch import Tensor

from raytune_reg.audit.findings import SUSPECT_ABOVE, LabelAudit

_RATES = (0.002, 0.01, 0.025, 0.05, 0.1, 0.2, 0.4)
_ADDED_PER_MISSED = (1.0, 0.05)
"""Either as many labels are added as are missed, or nearly none. More would make every rare label an error."""
_EVIDENCE = 2.0
"""The log prior falls by this much from each rate of errors to the next."""
_STEPS = 10
_SLOPE_SPREAD, _MAX_SLOPE, _INTERCEPT_PRECISION = 0.3, 12.0, 0.1
_DEVIATION_PER_MEDIAN_DEVIATION = 1.48


def infer_errors(scores: Tensor, labels: Tensor, confirmed: Tensor | None = None) -> LabelAudit:
    """Audit the labels. A label's true presence is a logistic function of its score, and all share one error rate.

    Each rate is fitted, and the fits are averaged by their evidence.
    """
    standard, expected = _expected_logits(scores, labels)
    inputs, given = torch.stack([standard, torch.ones_like(standard)], 2), labels.float()
    odds, lines = given.mean(0).clamp(1e-6, 1 - 1e-6).logit().exp(), expected
    precision = torch.stack([(_SLOPE_SPREAD * expected[:, 0] + 0.2) ** -2, _INTERCEPT_PRECISION + 0 * odds], 1)
    fits, from_image, evidence = [], [], []
    for ratio, (steps_up, rate) in itertools.product(_ADDED_PER_MISSED, enumerate(_RATES)):
        missed, added = rate / (ratio * odds).clamp(min=1), rate * (ratio * odds).clamp(max=1)
        lines = _fit(inputs, given, missed, added, lines if steps_up else expected, expected, precision)
        true = (inputs * lines).sum(2).sigmoid()
        right = torch.where(labels, true * (1 - missed), (1 - true) * (1 - added))
        wrong = torch.where(labels, (1 - true) * added, true * missed)
        either = right + wrong + 1e-12
        fits.append(wrong / either if confirmed is None else wrong / either * ~confirmed[:, None])
        from_image.append(true)
        evidence.append(either.log().sum() - (precision * (lines - expected) ** 2).sum() / 2 - _EVIDENCE * steps_up)
    shares = torch.stack(evidence).softmax(0)
    wrong, true = (torch.einsum("r,rnk->nk", shares, torch.stack(each)) for each in (fits, from_image))
    worst, rates = wrong.amax(1), torch.stack([fit.amax(1).mean() for fit in fits])
    variance = shares @ (rates - shares @ rates) ** 2 + (worst * (1 - worst)).mean() / len(worst)
    # The alternative flips the image's most doubtful label, and any other that is suspect.
    alternatives = labels ^ ((wrong > SUSPECT_ABOVE) | (wrong == worst[:, None]))
    is_random = bool((_standardised(scores) * _standardised(given)).mean() < 2 / labels.numel() ** 0.5)
    margin = 2 * variance.sqrt().item()
    return LabelAudit(labels, (given - wrong).abs(), true, worst, alternatives, None, margin, is_random)


def _expected_logits(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the scores on a common scale, and each label's slope and intercept if its scores were Gaussian.

    Medians are used, since wrong labels hardly move them.
    """
    no, yes = (scores.where(side, torch.nan).nanmedian(0).values.nan_to_num() for side in (~labels, labels))
    deviations = (scores - torch.where(labels, yes, no)).abs().median(0).values * _DEVIATION_PER_MEDIAN_DEVIATION
    spread = deviations.maximum((yes - no).abs() / _MAX_SLOPE).clamp(min=1e-12)
    prior_logit = labels.float().mean(0).clamp(1e-6, 1 - 1e-6).logit()
    return (scores - (yes + no) / 2) / spread, torch.stack([((yes - no) / spread).clamp(min=0), prior_logit], 1)


def _fit(
    inputs: Tensor, given: Tensor, missed: Tensor, added: Tensor, lines: Tensor, expected: Tensor, precision: Tensor
) -> Tensor:
    """Fit the slope and intercept of every label at once, by Fisher scoring under a Gaussian prior."""
    for _ in range(_STEPS):
        true = (inputs * lines).sum(2).sigmoid()
        yes, rise = added + (1 - missed - added) * true, (1 - missed - added) * true * (1 - true)
        weights = rise / (yes * (1 - yes) + 1e-12)
        gradient = ((weights * (given - yes))[..., None] * inputs).sum(0) - precision * (lines - expected)
        curvature = torch.einsum("nkf,nkg->kfg", (weights * rise)[..., None] * inputs, inputs) + precision.diag_embed()
        lines = lines + torch.linalg.solve(curvature, gradient).clamp(-1, 1)
    return lines


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean(0)) / values.std(0).clamp(min=1e-12)
