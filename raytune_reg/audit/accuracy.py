"""Estimates a model's accuracy on true labels, with a 95% interval, from train and val alone."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from raytune_reg.audit.findings import LabelAudit
from raytune_reg.audit.judge import judge_model
from raytune_reg.audit.labels import audit_by_model
from raytune_reg.tasks import task_for
from raytune_reg.tasks.intervals import Groups, Z, design_effect, wilson_interval

_FLATTERY = 0.1
"""The estimate is too high by about this share of the mistakes that the model is seen to share with the probe."""
_DOUBT = 0.12
"""The standard deviation of the judge's own error, as a share of the probe's expected mistakes."""
_MOST_WORTH = 1.3
_NOTABLE_NOISE_RATE = 0.03
_LEARNING_CURVE_EXPONENT = 0.4
"""Errors are taken to fall as this power of the number of training images."""


class AccuracyEstimate(NamedTuple):
    value: float
    interval: tuple[float, float]
    posterior: Tensor
    """[val images, classes]: the probability of each true class."""


def estimate_accuracy(
    logits: Tensor, audit: LabelAudit, groups: Groups = None, optimism: float = 0.0, growth: float = 1.0
) -> AccuracyEstimate:
    """Estimate the accuracy of the model that gave these val logits. The val images are the audit's last rows.

    `groups` are those of the val images. `optimism` is what choosing the model on val added to its score there.
    `growth` is the factor by which its training set has grown since, in a refit.
    """
    val = audit.rows(slice(len(audit.labels) - len(logits), None))
    judgement = judge_model(logits, val)
    right = judgement.right.double().numpy()
    value, variance, doubt = float(right.mean()), float(right.var()), 0.0
    if audit.transition is not None:
        guesses = audit.from_image.argmax(1)
        probe_right = audit.posterior.gather(1, guesses[:, None])[:, 0].double().numpy()
        shift, variance = _correct_for_luck(right, probe_right)
        predictions = logits.argmax(1)
        shared_mistakes = ((predictions == guesses[-len(logits) :]) * (1 - judgement.right)).mean().item()
        above_agreement = max(0.0, value - (predictions == val.labels).double().mean().item())
        value += shift - min(_FLATTERY * shared_mistakes, above_agreement)
        # Where no label seems wrong, the judge has little say.
        doubt = min(_DOUBT * (1 - val.from_image.amax(1).mean().item()), audit.noise_rate)
    value = float(np.clip(value - optimism, 0, 1))
    refit_gain = (1 - value) * (1 - growth**-_LEARNING_CURVE_EXPONENT)
    # Count as many images as would make a plain accuracy as uncertain. The bound keeps a lucky few from seeming many.
    worth = float(np.clip(right.mean() * (1 - right.mean()) / max(variance, 1e-12), 1, _MOST_WORTH))
    count = worth * len(right) / design_effect(right, groups)
    value += refit_gain
    low, high = wilson_interval(value, count)
    other_errors = Z * math.hypot(judgement.deviation, doubt, refit_gain, optimism / 2)
    low, high = value - math.hypot(value - low, other_errors), value + math.hypot(high - value, other_errors)
    return AccuracyEstimate(value, (max(0.0, low), min(1.0, high)), judgement.posterior)


def labels_look_wrong(logits: Tensor, labels: Tensor, estimate: AccuracyEstimate) -> bool:
    """Whether many labels of another split are wrong, going by the same model's logits for it.

    The model must score clearly below its estimate there, and contradict labels where it is sure. Either sign alone
    would also come from harder images, or from a poor model.
    """
    right = task_for(multi_label=labels.ndim > 1).is_right(logits, labels)
    is_below = wilson_interval(right.double().mean().item(), len(right))[1] < estimate.interval[0]
    return is_below and len(labels) > 1 and audit_by_model(logits, labels).noise_interval[0] > _NOTABLE_NOISE_RATE


def _correct_for_luck(right: NDArray[np.float64], probe_right: NDArray[np.float64]) -> tuple[float, float]:
    """Return how much an easy or a hard draw of val images should move the estimate, and the variance that is left.

    The probe has been scored on train as well, so it serves as a control variate.
    """
    on_val, unseen_share = probe_right[-len(right) :], 1 - len(right) / len(probe_right)
    gap = probe_right.mean() - on_val.mean()
    if abs(gap) >= 3 * math.sqrt(probe_right.var() * unseen_share / len(right)):  # val is unlike train
        return 0.0, float(right.var())
    covariance = np.mean((right - right.mean()) * (on_val - on_val.mean()))
    slope = float(np.clip(covariance / max(on_val.var(), 1e-12), 0, 1))
    return slope * float(gap), float(right.var() - unseen_share * slope * covariance)
