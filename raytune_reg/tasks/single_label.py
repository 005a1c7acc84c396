"""Classification with one class for each image."""

from collections.abc import Iterator

import torch
from torch import Tensor

from raytune_reg.tasks.task import Criterion, Task, cross_entropy


class SingleLabel(Task):
    """A label is the index of a class, and one softmax spans all classes."""

    multi_label = False

    def targets(self, labels: Tensor, logits: Tensor) -> Tensor:
        # F.one_hot would check the labels on the host, which stalls a GPU.
        return torch.zeros_like(logits).scatter_(1, labels[:, None], 1.0)

    def softmax_logits(self, logits: Tensor) -> Tensor:
        return logits

    def softmax_labels(self, labels: Tensor) -> Tensor:
        return labels

    def loss(self, criterion: Criterion = cross_entropy) -> Criterion:
        return criterion

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def predictions(self, logits: Tensor) -> Tensor:
        return logits.argmax(1)

    def likeliest_labels(self, probabilities: Tensor) -> Tensor:
        return probabilities.argmax(1)

    def is_right(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.predictions(logits) == labels

    def margins(self, logits: Tensor, labels: Tensor) -> Tensor:
        return logits.gather(1, labels[:, None])[:, 0] - logits.scatter(1, labels[:, None], -torch.inf).amax(1)

    def class_masks(self, labels: Tensor, classes: int) -> Iterator[Tensor]:
        return (labels == index for index in range(classes))

    def class_scores(self, logits: Tensor) -> Iterator[Tensor]:
        normalizer = logits.double().logsumexp(1)
        return (column.double() - normalizer for column in logits.T)


SINGLE_LABEL = SingleLabel()
