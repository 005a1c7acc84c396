"""Scores of a whole split, and each image's share in them.

Every metric is a mean over classes of a ratio. Knowing what each image adds to its two parts gives the metric
with any one image left out, and so the jackknife, at little more than the cost of the metric.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from raytune_reg.settings import Metric
from raytune_reg.tasks import choices

_CHANCE = {"auroc": 0.5}
"""The score where no class has one. Otherwise it is zero."""


class Measurement(NamedTuple):
    value: float
    by_class: list[float | None]
    """None for a class that has no score, and is left out of the mean."""
    pseudo_values: Tensor
    """One for each image. Their mean is the value, and their spread gives its sampling error.

    So whatever compares accuracies image by image can compare any metric.
    """


class _Ratio(NamedTuple):
    above: Tensor
    below: Tensor
    above_by_image: Tensor
    below_by_image: Tensor
    """What the two lose when an image is left out."""


def measure(metric: Metric, logits: Tensor, labels: Tensor) -> Measurement:
    by_class: list[float | None] = []
    sums, counts = torch.zeros(2, len(labels), dtype=torch.float64)
    for ratio in _ratios(metric, logits.cpu(), labels):
        by_class.append((ratio.above / ratio.below).item() if ratio.below else None)
        rest = ratio.below - ratio.below_by_image
        sums += torch.where(rest > 0, (ratio.above - ratio.above_by_image) / rest, 0)
        counts += rest > 0
    scored = [score for score in by_class if score is not None]
    value = sum(scored) / len(scored) if scored else _CHANCE.get(metric, 0.0)
    without = torch.where(counts > 0, sums / counts, value)
    return Measurement(value, by_class, value + (len(labels) - 1) * (without.mean() - without))


def is_right(logits: Tensor, labels: Tensor) -> Tensor:
    """Of multi-label data: whether every label is."""
    same = choices.guesses(logits, labels.ndim > 1) == labels
    return same.all(1) if labels.ndim > 1 else same


def class_counts(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each class: the images that are rightly given it, labelled with it, and predicted as it."""
    guesses, size = choices.guesses(logits, labels.ndim > 1), logits.shape[1]
    if labels.ndim > 1:
        return (labels & guesses).sum(0), labels.sum(0), guesses.sum(0)
    return labels[labels == guesses].bincount(None, size), labels.bincount(None, size), guesses.bincount(None, size)


def _ratios(metric: Metric, logits: Tensor, labels: Tensor) -> Iterator[_Ratio]:
    multi_label, classes = labels.ndim > 1, range(logits.shape[1])

    def columns(of: Tensor) -> Iterator[Tensor]:
        return (of[:, index] if multi_label else of == index for index in classes)

    if metric == "accuracy":
        yield _of_sums(is_right(logits, labels), torch.ones(len(labels)))
    elif metric == "auroc":  # each class against the rest, by its probability
        shift = 0 if multi_label else logits.double().logsumexp(1)
        yield from (_area(logits[:, index].double() - shift, given) for index, given in enumerate(columns(labels)))
    else:
        for given, guessed in zip(columns(labels), columns(choices.guesses(logits, multi_label)), strict=True):
            hits = given & guessed
            yield _of_sums(2 * hits, given.long() + guessed) if metric == "macro_f1" else _of_sums(hits, given)


def _of_sums(above: Tensor, below: Tensor) -> _Ratio:
    return _Ratio(above.double().sum(), below.double().sum(), above.double(), below.double())


def _area(scores: Tensor, yes: Tensor) -> _Ratio:
    """Of the pairs of an image of the class and one of the rest, those in the right order. A tie counts half."""
    members, others = scores[yes], scores[~yes]
    right = torch.empty_like(scores)
    right[yes], right[~yes] = _count_below(members, others), _count_below(-others, -members)
    pairs = torch.where(yes, len(others), len(members)).double()
    return _Ratio(right.sum() / 2, pairs.sum() / 2, right, pairs)


def _count_below(scores: Tensor, rivals: Tensor) -> Tensor:
    ordered = rivals.sort().values
    return (torch.searchsorted(ordered, scores) + torch.searchsorted(ordered, scores, right=True)).double() / 2
