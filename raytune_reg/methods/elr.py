"""Early-learning regularization: keep predictions close to their own running average.

Formula: for each image t starts at zero, and t ← β·t + (1 − β)·p / Σp, with p clamped to [1e-4, 1 − 1e-4].
    The loss gains λ·log(1 − ⟨t, p⟩), which is negative.
Paper: Liu et al., "Early-Learning Regularization Prevents Memorization of Noisy Labels", 2020.
Ranges: β = `momentum` 0.5 to 0.99, λ = `weight` 0.05 to 10. RegSL's grid stops at 0.7; ELR's uses 1 to 7.
Departures: none.
"""

import torch
from torch import Tensor, nn

from raytune_reg.methods.base import Batch, Method, Setup
from raytune_reg.methods.settings import MethodSettings
from raytune_reg.settings import NonNegative, Share


class Elr(Method):
    class Settings(MethodSettings):
        needs_backbone = False
        momentum: Share = 0.7
        weight: NonNegative = 3.0

    settings: Settings

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.averages = nn.Buffer(torch.zeros(len(setup.labels), len(setup.model.classes)))

    def revise(self, batch: Batch) -> Batch:
        p = _probabilities(batch.logits)
        self.averages[batch.ids] = (p / p.sum(1, keepdim=True)).lerp(self.averages[batch.ids], self.settings.momentum)
        return batch

    def penalty(self, batch: Batch) -> dict[str, Tensor]:
        agreement = (self.averages[batch.ids] * _probabilities(batch.logits)).sum(1)
        return {"agreement": self.settings.weight * (-agreement).log1p().mean()}


def _probabilities(logits: Tensor) -> Tensor:
    return logits.softmax(1).clamp(1e-4, 1 - 1e-4)


METHOD = Elr
