"""The metrics of a whole split, and each image's part in them.

Every metric is a mean over classes of a ratio. Knowing what each image adds to the numerator and the denominator
gives the metric with any one image left out, and so the jackknife, at little more than the cost of the metric.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from raytune_reg.settings import Metric
from raytune_reg.tasks.task import Task

_VALUE_WHEN_UNDEFINED = {"auroc": 0.5}
"""A metric's value when no class has a score. It is zero for the other metrics."""


class Measurement(NamedTuple):
    value: float
    by_class: list[float | None]
    """Each class's score, or None if it has none. Such a class is left out of the mean."""


class _Ratio(NamedTuple):
    numerator: Tensor
    denominator: Tensor
    numerator_by_image: Tensor
    denominator_by_image: Tensor
    """These two are what the numerator and the denominator lose when an image is left out."""


def measure(task: Task, metric: Metric, logits: Tensor, labels: Tensor) -> Measurement:
    ratios = _ratios(task, metric, logits.cpu(), labels)
    by_class = [(ratio.numerator / ratio.denominator).item() if ratio.denominator else None for ratio in ratios]
    scored = [score for score in by_class if score is not None]
    return Measurement(sum(scored) / len(scored) if scored else _VALUE_WHEN_UNDEFINED.get(metric, 0.0), by_class)


def pseudo_values(task: Task, metric: Metric, logits: Tensor, labels: Tensor) -> Tensor:
    """Return the jackknife's value for each image. Their mean is the metric, and their spread gives its error.

    With these, whatever compares accuracies image by image can compare any metric.
    """
    sums, counts = torch.zeros(2, len(labels), dtype=torch.float64)
    for ratio in _ratios(task, metric, logits.cpu(), labels):
        rest = ratio.denominator - ratio.denominator_by_image
        sums += torch.where(rest > 0, (ratio.numerator - ratio.numerator_by_image) / rest, 0)
        counts += rest > 0
    value = measure(task, metric, logits, labels).value
    left_out = torch.where(counts > 0, sums / counts, value)
    return value + (len(labels) - 1) * (left_out.mean() - left_out)


def _ratios(task: Task, metric: Metric, logits: Tensor, labels: Tensor) -> Iterator[_Ratio]:
    if metric == "accuracy":
        yield _ratio_of_sums(task.is_right(logits, labels), torch.ones(len(labels)))
    elif metric == "auroc":
        yield from map(_area_under_curve, task.class_scores(logits), task.class_masks(labels, logits.shape[1]))
    else:
        for given, predicted in _labelled_and_predicted(task, logits, labels):
            if metric == "macro_f1":
                yield _ratio_of_sums(2 * (given & predicted), given.long() + predicted)
            else:
                yield _ratio_of_sums(given & predicted, given)


def _labelled_and_predicted(task: Task, logits: Tensor, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    classes = logits.shape[1]
    return zip(task.class_masks(labels, classes), task.class_masks(task.predictions(logits), classes), strict=True)


def _ratio_of_sums(numerators: Tensor, denominators: Tensor) -> _Ratio:
    return _Ratio(numerators.double().sum(), denominators.double().sum(), numerators.double(), denominators.double())


def _area_under_curve(scores: Tensor, is_member: Tensor) -> _Ratio:
    """Return the AUROC: the share of (member, non-member) pairs that the scores rank rightly. A tie counts half."""
    members, others = scores[is_member], scores[~is_member]
    in_order = torch.empty_like(scores)
    in_order[is_member], in_order[~is_member] = _count_below(members, others), _count_below(-others, -members)
    pairs = torch.where(is_member, len(others), len(members)).double()
    return _Ratio(in_order.sum() / 2, pairs.sum() / 2, in_order, pairs)


def _count_below(scores: Tensor, rivals: Tensor) -> Tensor:
    ordered = rivals.sort().values
    return (torch.searchsorted(ordered, scores) + torch.searchsorted(ordered, scores, right=True)).double() / 2
