"""Scores of a whole split. Each takes a weight for every image, so that autograd can say what each contributes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from raytune_reg.models import choices
from raytune_reg.settings import Metric


def accuracy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Of multi-label data, the share of images with every label right."""
    return (is_right(logits, labels) * weights).sum() / weights.sum()


def balanced_accuracy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    hits, given, _ = class_counts(logits, labels, weights)
    return (hits[given > 0] / given[given > 0]).mean()


def macro_f1(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Over the classes that are given or predicted at all."""
    hits, given, predicted = class_counts(logits, labels, weights)
    met = given + predicted > 0
    return (2 * hits[met] / (given + predicted)[met]).sum() / met.sum().clamp(min=1)


def auroc(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The mean over the classes that have one. With none, it is chance."""
    areas = class_aurocs(logits, labels, weights)
    return areas.nanmean() if areas.isfinite().any() else 0.5 + 0 * weights.sum()


METRICS: dict[Metric, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "accuracy": accuracy,
    "balanced_accuracy": balanced_accuracy,
    "macro_f1": macro_f1,
    "auroc": auroc,
}


def measure(metric: Metric, logits: Tensor, labels: Tensor) -> float:
    return METRICS[metric](logits.cpu(), labels, equal_weights(labels)).item()


def pseudo_values(metric: Metric, logits: Tensor, labels: Tensor) -> Tensor:
    """A number for each image, whose mean is the metric and whose spread is its sampling error (the delta method).

    So whatever compares accuracies image by image can compare any metric. For AUROC this is DeLong's method.
    """
    with torch.enable_grad():
        weights = equal_weights(labels).requires_grad_()
        value = METRICS[metric](logits.cpu(), labels, weights)
        return value.detach() + len(labels) * torch.autograd.grad(value, weights)[0]


def equal_weights(labels: Tensor) -> Tensor:
    return torch.ones(len(labels), dtype=torch.float64)


def is_right(logits: Tensor, labels: Tensor) -> Tensor:
    same = choices.guesses(logits, labels.ndim > 1) == labels
    return same.all(1) if labels.ndim > 1 else same


def class_counts(logits: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each class: the images that are rightly given it, labelled with it, and predicted as it."""
    guesses, none = choices.guesses(logits, labels.ndim > 1), weights.new_zeros(logits.shape[1])
    if labels.ndim > 1:
        return weights @ (labels & guesses).double(), weights @ labels.double(), weights @ guesses.double()
    hits = none.index_add(0, labels, weights * (guesses == labels))
    return hits, none.index_add(0, labels, weights), none.index_add(0, guesses, weights)


def class_aurocs(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Each class against the rest, by its probability. NaN where a class has all of the images or none."""
    scores = logits if labels.ndim > 1 else logits.double().log_softmax(1)
    members = labels.T if labels.ndim > 1 else (labels == index for index in range(logits.shape[1]))
    return torch.stack([_area(column, yes, weights) for column, yes in zip(scores.T, members, strict=True)])


def aurocs_by_name(logits: Tensor, labels: Tensor, classes: list[str]) -> dict[str, float | None]:
    areas = class_aurocs(logits, labels, equal_weights(labels)).tolist()
    return {name: None if math.isnan(area) else area for name, area in zip(classes, areas, strict=True)}


def _area(scores: Tensor, yes: Tensor, weights: Tensor) -> Tensor:
    """The chance that an image of the class scores above one of the rest. A tie counts half."""
    if yes.all() or not yes.any():
        return weights.new_tensor(torch.nan)
    others, order = scores[~yes].sort()
    below = torch.cat([weights.new_zeros(1), weights[~yes][order].cumsum(0)])
    beaten = sum(below[torch.searchsorted(others, scores[yes], right=ties)] for ties in (False, True))
    return (weights[yes] * beaten).sum() / (2 * weights[yes].sum() * below[-1])
