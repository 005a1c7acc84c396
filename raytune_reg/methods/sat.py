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
from raytune_reg.methods.settings import SatSettings


class Sat(Method):
    Settings = SatSettings
    settings: SatSettings

    def __init__(self, settings: SatSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.targets = nn.Buffer(F.one_hot(setup.labels, len(setup.model.classes)).float())
        self.drift = nn.Buffer(torch.tensor(0.0), persistent=False)

    def start_epoch(self, epoch: int) -> None:
        self.drift.fill_(self.settings.drift(epoch))

    def revise(self, batch: Batch) -> Batch:
        targets = self.targets[batch.ids].lerp(batch.logits.softmax(1), self.drift)
        self.targets[batch.ids] = targets
        confidence = targets.amax(1)
        return replace(batch, targets=targets, weights=batch.weights * confidence / confidence.mean())

    def current_labels(self) -> Tensor:
        return self.targets.argmax(1)


METHOD = Sat
