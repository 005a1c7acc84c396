"""Active-passive loss: two noise-robust losses, one to raise the labelled class and one to lower the others.

Formula: a·NCE + b·RCE, with NCE = log p_y / Σ_k log p_k and RCE = −log(1e-4)·(1 − p_y).
Paper: Ma et al., "Normalized Loss Functions for Deep Learning with Noisy Labels", 2020.
Ranges: a = `active_weight` 1 to 100, b = `passive_weight` 0.1 to 10.
Departures: none.
"""

import math

from torch import Tensor

from raytune_reg.methods.base import Method
from raytune_reg.methods.sce import reverse_cross_entropy
from raytune_reg.methods.settings import MethodSettings
from raytune_reg.settings import NonNegative


class Apl(Method):
    class Settings(MethodSettings):
        needs_backbone = False
        active_weight: NonNegative = 1.0
        passive_weight: NonNegative = 1.0

    settings: Settings

    def criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        log_p = logits.log_softmax(1)
        active = (log_p * targets).sum(1) / log_p.sum(1)
        passive = reverse_cross_entropy(logits, targets, math.log(1e-4))
        return self.settings.active_weight * active + self.settings.passive_weight * passive


METHOD = Apl
