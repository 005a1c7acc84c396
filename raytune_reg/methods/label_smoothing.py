"""Label smoothing: spread a little of each target over all classes.

Formula: cross-entropy to (1 − ε)·y + ε / K, with ε the `amount`.
Paper: Szegedy et al., "Rethinking the Inception Architecture for Computer Vision", 2016.
Ranges: `amount` 0.01 to 0.5.
Departures: none.
"""

import torch.nn.functional as F
from torch import Tensor

from raytune_reg.methods.base import Method
from raytune_reg.methods.settings import MethodSettings
from raytune_reg.settings import Share


class LabelSmoothing(Method):
    class Settings(MethodSettings):
        needs_backbone = False
        needs_one_class = False
        amount: Share = 0.1

    settings: Settings

    def criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits, targets, reduction="none", label_smoothing=self.settings.amount)


METHOD = LabelSmoothing
