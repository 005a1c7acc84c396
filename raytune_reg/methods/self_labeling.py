"""RegSL's self-labeling: trust confident predictions over labels, and down-weight images with a high loss.

Formula: from `correct_epoch`, where max p > `threshold`, the stored label becomes argmax p; it persists, and
    counts in the same step. From `reweight_epoch` E, the loss is Σ w·l with w = softmax(−l / T) over the
    batch. T starts at `temperature`; after each epoch e > E it is that times max(0.5, exp(−0.1 (e − E))).
Paper: Li and Zhang, "Improved Regularization and Robustness for Fine-tuning in Neural Networks", 2021.
Ranges: `correct_epoch` 5 to 15, `reweight_epoch` 3 to 13, `temperature` 1 to 3.
Departures: corrections that would leave a class with no image are not made.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from raytune_reg.methods.base import Batch, Method, Setup, cross_entropy
from raytune_reg.methods.settings import LABELS, MethodSettings, Scalars
from raytune_reg.settings import Count, Positive, Share
from raytune_reg.tasks import SINGLE_LABEL


class SelfLabeling(Method):
    class Settings(MethodSettings):
        decides = (LABELS,)
        needs_backbone = False
        correct_epoch: Count | None = 10
        threshold: Share = 0.9
        reweight_epoch: Count | None = 5
        temperature: Positive = 2.0

        def in_effect(self, epoch: int, metrics: Scalars) -> tuple[float, float]:
            """Return this epoch's confidence threshold and inverse temperature.

            Until correction starts, the threshold is 1, which no confidence exceeds. Until reweighting starts,
            the inverse temperature is 0, which gives equal weights.
            """
            threshold = self.threshold if self.correct_epoch and epoch >= self.correct_epoch else 1.0
            if not self.reweight_epoch or epoch < self.reweight_epoch:
                return threshold, 0.0
            cooling = max(0.5, math.exp(-0.1 * max(0, epoch - 1 - self.reweight_epoch)))
            return threshold, 1 / (self.temperature * cooling)

    settings: Settings

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.given = setup.labels
        self.labels = nn.Buffer(setup.labels.clone())
        sizes = setup.labels.new_zeros(len(setup.model.classes))
        self.class_sizes = nn.Buffer(sizes.index_add_(0, setup.labels, torch.ones_like(setup.labels)))
        self.threshold = nn.Buffer(torch.tensor(1.0), persistent=False)
        self.inverse_temperature = nn.Buffer(torch.tensor(0.0), persistent=False)

    def start_epoch(self, epoch: int) -> None:
        threshold, inverse_temperature = self.settings.in_effect(epoch, {})
        self.threshold.fill_(threshold)
        self.inverse_temperature.fill_(inverse_temperature)

    def revise(self, batch: Batch) -> Batch:
        targets = SINGLE_LABEL.targets(self._correct(batch.ids, batch.logits), batch.logits)
        losses = cross_entropy(batch.logits, targets)
        # A softmax scaled to a mean of 1, written out so that equal weights are exactly 1.
        weights = ((losses.min() - losses) * self.inverse_temperature).exp()
        return replace(batch, targets=targets, weights=batch.weights * weights / weights.mean())

    def current_labels(self) -> Tensor:
        return self.labels

    def metrics(self) -> dict[str, Tensor]:
        return {"labels_corrected": (self.labels != self.given).sum()}

    def _correct(self, ids: Tensor, logits: Tensor) -> Tensor:
        """Replace the stored labels that the model confidently contradicts, and return the batch's labels."""
        confidence, guesses = logits.softmax(1).max(1)
        stored = self.labels[ids]
        moving = (confidence > self.threshold) & (guesses != stored)
        # Count the images that each class would keep, and cancel the corrections that would empty one.
        staying = self.class_sizes.index_add(0, stored, -moving.long())
        moving &= staying[stored] > 0
        labels = torch.where(moving, guesses, stored)
        self.class_sizes.index_add_(0, stored, -moving.long()).index_add_(0, labels, moving.long())
        self.labels[ids] = labels
        return labels


METHOD = SelfLabeling
