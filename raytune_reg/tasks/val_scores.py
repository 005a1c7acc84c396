"""A score for each val image, by which models are compared."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from raytune_reg.settings import Metric
from raytune_reg.tasks import metrics
from raytune_reg.tasks.choices import margins

Scores = NDArray[Any]
"""For accuracy a byte for each image: see `_soft_accuracies`. For another metric, its pseudo-values in float32."""

_SOFTNESS = 0.25


class Validation(NamedTuple):
    scores: Scores
    scalars: dict[str, float]


def validation(logits: Tensor, labels: Tensor, metric: Metric) -> Validation:
    if not len(labels):
        return Validation(np.empty(0, np.uint8), {})
    scalars = {"val/accuracy": metrics.is_right(logits.cpu(), labels).double().mean().item()}
    if metric != "accuracy":
        found = metrics.measure(metric, logits, labels)
        return Validation(found.pseudo_values.float().numpy(), scalars | {f"val/{metric}": found.value})
    scores = _soft_accuracies(logits.cpu(), labels)
    return Validation(scores, scalars | {"val/soft_accuracy": float(scores.mean() / 255)})


def exact(scores: Scores) -> NDArray[np.float64]:
    """Their mean is the metric."""
    return (scores >= 128 if scores.dtype == np.uint8 else scores).astype(float)


def soft(scores: Scores) -> NDArray[np.float64]:
    """To choose by."""
    return scores / 255 if scores.dtype == np.uint8 else scores.astype(float)


def _soft_accuracies(logits: Tensor, labels: Tensor) -> NDArray[np.uint8]:
    """From 0 to 255, and 128 or more exactly where the prediction is right.

    Near misses count in part, so the mean varies less than accuracy. It is bounded, so wrong labels cannot
    dominate it as they do a loss. Margins are relative to the logits' spread, so confidence earns nothing.
    """
    spread = logits.var(1).mean().sqrt().clamp(min=1e-12)
    levels = (255 * (margins(logits, labels) / (_SOFTNESS * spread)).sigmoid()).round()
    return torch.where(metrics.is_right(logits, labels), levels.clamp(min=128), levels.clamp(max=127)).byte().numpy()
