"""Generalized cross-entropy: between cross-entropy (q → 0) and the noise-robust absolute error (q = 1).

Formula: (1 − p_y^q) / q. From `truncate_epoch`, images with p_y ≤ `threshold` are left out, and that
    choice is renewed every `refresh_every` epochs.
Paper: Zhang and Sabuncu, "Generalized Cross Entropy Loss for Training Deep Neural Networks with Noisy
    Labels", 2018.
Ranges: `q` 0.4 to 1, `truncate_epoch` 3 to 13.
Departures: p_y is the one from the image's latest training step, which saves a pass over the data. A class
    that would lose all its images loses none.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from raytune_reg.methods.base import Batch, Method, Setup
from raytune_reg.methods.settings import MethodSettings, Scalars
from raytune_reg.settings import Count, Portion, Share


class Gce(Method):
    class Settings(MethodSettings):
        needs_backbone = False
        q: Portion = 0.7
        truncate_epoch: Count | None = None
        threshold: Share = 0.5
        refresh_every: Count = 10

        def truncates(self, epoch: int) -> bool:
            """Return whether the images to leave out are chosen anew at the start of this epoch."""
            first = self.truncate_epoch
            return bool(first and epoch >= first and (epoch - first) % self.refresh_every == 0)

        def in_effect(self, epoch: int, metrics: Scalars) -> object:
            return self.q, self.threshold if self.truncates(epoch) else None

    settings: Settings

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.labels = setup.labels
        self.belief = nn.Buffer(torch.ones(len(setup.labels)))
        """The probability that the model last gave to each image's label."""
        self.kept = nn.Buffer(torch.ones(len(setup.labels)))

    def start_epoch(self, epoch: int) -> None:
        if self.settings.truncates(epoch):
            confident = self.belief > self.settings.threshold
            self.kept.copy_(confident | ~torch.isin(self.labels, torch.where(confident, self.labels, -1)))

    def revise(self, batch: Batch) -> Batch:
        self.belief[batch.ids] = (batch.logits.softmax(1) * batch.targets).sum(1)
        return replace(batch, weights=batch.weights * self.kept[batch.ids])

    def criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        q = self.settings.q
        # Compute p^q from log p, since p^q has an infinite slope at 0.
        return (targets * -(q * logits.log_softmax(1)).expm1()).sum(1) / q

    def metrics(self) -> dict[str, Tensor]:
        return {"images_left_out": (1 - self.kept).sum()}


METHOD = Gce
