"""What logits mean: one choice among the classes or, for multi-label data, a yes or no for each label.

Written as a softmax over (no, yes), a label's sigmoid needs no loss, distillation or calibration of its own.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Criterion = Callable[[Tensor, Tensor], Tensor]
"""From logits and targets to the loss of each image."""


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits, targets, reduction="none")


def as_choices(logits: Tensor, multi_label: bool) -> Tensor:
    """A row for each softmax: [images, classes], or [images × labels, 2]."""
    return F.pad(logits.reshape(-1, 1), (1, 0)) if multi_label else logits


def for_task(criterion: Criterion, multi_label: bool) -> Criterion:
    """For multi-label data, its mean over the labels. So cross-entropy becomes binary cross-entropy."""

    def by_label(logits: Tensor, targets: Tensor) -> Tensor:
        yes = targets.to(logits).flatten()
        return criterion(as_choices(logits, True), torch.stack([1 - yes, yes], 1)).view_as(logits).mean(1)

    return by_label if multi_label else criterion


def probabilities(logits: Tensor, multi_label: bool) -> Tensor:
    return logits.sigmoid() if multi_label else logits.softmax(1)


def guesses(logits: Tensor, multi_label: bool) -> Tensor:
    """In the form of labels."""
    return logits > 0 if multi_label else logits.argmax(1)


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """How far each label's logit is above every other. Of a set of labels, the least of its choices' margins."""
    if labels.ndim > 1:
        return torch.where(labels, logits, -logits).amin(1)
    return logits.gather(1, labels[:, None])[:, 0] - logits.scatter(1, labels[:, None], -torch.inf).amax(1)
