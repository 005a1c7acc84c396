"""Classification with any number of labels for each image."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from raytune_reg.tasks.task import Criterion, Task, cross_entropy


class MultiLabel(Task):
    """A label is a row of booleans, one for each class.

    Each class's sigmoid is written as a softmax over (no, yes). Losses, distillation and calibration then need
    no second form: cross-entropy, for example, becomes binary cross-entropy.
    """

    multi_label = True

    def targets(self, labels: Tensor, logits: Tensor) -> Tensor:
        return labels.to(logits)

    def softmax_logits(self, logits: Tensor) -> Tensor:
        return F.pad(logits.reshape(-1, 1), (1, 0))

    def softmax_labels(self, labels: Tensor) -> Tensor:
        return labels.flatten().long()

    def loss(self, criterion: Criterion = cross_entropy) -> Criterion:
        def mean_over_classes(logits: Tensor, targets: Tensor) -> Tensor:
            yes = targets.to(logits).flatten()
            return criterion(self.softmax_logits(logits), torch.stack([1 - yes, yes], 1)).view_as(logits).mean(1)

        return mean_over_classes

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def predictions(self, logits: Tensor) -> Tensor:
        return logits > 0

    def likeliest_labels(self, probabilities: Tensor) -> Tensor:
        return probabilities > 0.5

    def is_right(self, logits: Tensor, labels: Tensor) -> Tensor:
        return (self.predictions(logits) == labels).all(1)

    def margins(self, logits: Tensor, labels: Tensor) -> Tensor:
        return torch.where(labels, logits, -logits).amin(1)

    def class_masks(self, labels: Tensor, classes: int) -> Iterator[Tensor]:
        return iter(labels.T)

    def class_scores(self, logits: Tensor) -> Iterator[Tensor]:
        return (column.double() for column in logits.T)


MULTI_LABEL = MultiLabel()
