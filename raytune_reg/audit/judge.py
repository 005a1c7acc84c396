"""Judges a model's predictions on held-out images whose labels may be wrong.

The probe alone would mark a better model down wherever the two disagree. So the model's own scores join the probe's,
with weights that the labels decide.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from raytune_reg.audit.findings import LabelAudit

_PROBE_WEIGHTS = (0.25, 0.5, 0.75, 1.0)
_MODEL_SLOPES = (0.0, 0.5, 1.0, 1.5, 2.2, 3.2)
_RATE_DEVIATIONS = (-2, -1, 0, 1, 2)
_MAX_CELLS = 500_000
_LEAST_SHARE = 0.02


@dataclass(frozen=True)
class Judgement:
    posterior: Tensor
    """[images, classes]: the probability of each true class, given the probe, the model and the label."""
    right: Tensor
    """The probability that each prediction is right."""
    deviation: float
    """How much the mean of `right` depends on the weights and the rate of noise, as a standard deviation."""


def judge_model(logits: Tensor, audit: LabelAudit) -> Judgement:
    """`audit` holds the rows of the same images."""
    if audit.transition is None:
        right = torch.where(logits > 0, audit.posterior, 1 - audit.posterior).prod(1)
        return Judgement(audit.posterior, right, audit.noise_margin / 2)
    # The weights are three numbers, so a sample is enough to fit them.
    sample = slice(None, None, logits.numel() // _MAX_CELLS + 1)
    fit_sample, predictions = _fitter(logits[sample], audit.rows(sample)), logits.argmax(1, True)
    settings = list(itertools.product(_PROBE_WEIGHTS, _MODEL_SLOPES, _RATE_DEVIATIONS))
    fits = (fit_sample(*each) for each in settings)
    accuracies, evidence = torch.tensor([(each.gather(1, predictions[sample]).mean(), log) for each, log in fits]).T
    shares = evidence.softmax(0)
    variance = (shares @ (accuracies - shares @ accuracies) ** 2).item()
    fit_all, posterior = _fitter(logits, audit), torch.zeros_like(logits)
    for index in (shares > _LEAST_SHARE * shares.max()).nonzero()[:, 0].tolist():
        posterior += shares[index] * fit_all(*settings[index])[0]
    posterior = F.normalize(posterior, p=1)
    return Judgement(posterior, posterior.gather(1, predictions)[:, 0], math.sqrt(variance))


def _fitter(logits: Tensor, audit: LabelAudit) -> Callable[[float, float, int], tuple[Tensor, Tensor]]:
    """Return a function from the weights and the rate of noise to the posterior and its log evidence."""
    transition, centred = audit.transition, logits - logits.mean(1, True)
    assert transition is not None
    given, is_certain = F.one_hot(audit.labels, logits.shape[1]).float(), audit.error_probabilities[:, None] == 0
    from_model, from_probe = centred / centred.std().clamp(min=1e-12), (audit.from_image + 1e-9).log()

    def fit(weight: float, slope: float, deviations: int) -> tuple[Tensor, Tensor]:
        likelihoods = _likelihoods(transition, audit.labels, deviations * audit.noise_margin / 2)
        joint = (weight * from_probe + slope * from_model).softmax(1) * likelihoods + 1e-30
        total = joint.sum(1, True)
        return given.where(is_certain, joint / total), total.log().sum() - deviations**2 / 2

    return fit


def _likelihoods(transition: Tensor, labels: Tensor, shift: float) -> Tensor:
    """Return P(label | true class) for each image, with every class's rate of errors moved by `shift`."""
    rates = (1 - transition.diag()).clamp(min=1e-6)
    moved = (rates + shift).clamp(1e-4, 1 - 1 / len(transition))
    return (transition[:, labels].T * (moved / rates)).scatter(1, labels[:, None], 1 - moved[labels, None])
