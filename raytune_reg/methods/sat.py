"""Self-adaptive training: each label drifts towards the model's predictions.

Formula: each image has a soft target t, at first its label. From `start_epoch`, t ← m·t + (1 − m)·p, and
    the loss is Σ w·CE(t, p) / Σ w with w = max_k t_k.
Paper: Huang et al., "Self-Adaptive Training: beyond Empirical Risk Minimization", 2020.
Ranges: `start_epoch` 3 to 13, m = `momentum` 0.6 to 0.99.
Departures: none.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raytune_reg.methods.base import Batch, Method, Setup
from raytune_reg.methods.settings import LABELS, MethodSettings, Scalars
from raytune_reg.settings import Count, Share


class Sat(Method):
    class Settings(MethodSettings):
        decides = (LABELS,)
        needs_backbone = False
        start_epoch: Count = 3
        momentum: Share = 0.8

        def update_rate(self, epoch: int) -> float:
            """Return the fraction of the way that a target moves towards its prediction in one step."""
            return 1 - self.momentum if epoch >= self.start_epoch else 0.0

        def in_effect(self, epoch: int, metrics: Scalars) -> object:
            return self.update_rate(epoch)

    settings: Settings

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.targets = nn.Buffer(F.one_hot(setup.labels, len(setup.model.classes)).float())
        self.update_rate = nn.Buffer(torch.tensor(0.0), persistent=False)

    def start_epoch(self, epoch: int) -> None:
        self.update_rate.fill_(self.settings.update_rate(epoch))

    def revise(self, batch: Batch) -> Batch:
        targets = self.targets[batch.ids].lerp(batch.logits.softmax(1), self.update_rate)
        self.targets[batch.ids] = targets
        confidence = targets.amax(1)
        return replace(batch, targets=targets, weights=batch.weights * confidence / confidence.mean())

    def current_labels(self) -> Tensor:
        return self.targets.argmax(1)


METHOD = Sat
