"""L2-SP: weight decay towards the pretrained weights, in place of zero.

Formula: (a / 2)·Σ ‖W − W0‖² over the backbone + (b / 2)·‖W‖² for the new head.
Paper: Li, Grandvalet and Davoine, "Explicit Inductive Bias for Transfer Learning with Convolutional
    Networks", 2018.
Ranges: a = `weight` 0.01 to 0.1, b = `head_weight` 0.01.
Departures: none. Biases and normalization scales are free.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from raytune_reg.methods.base import Batch, Method, Setup
from raytune_reg.methods.settings import MethodSettings
from raytune_reg.models.stages import HEAD, anchored_weights
from raytune_reg.settings import NonNegative


class L2Sp(Method):
    class Settings(MethodSettings):
        needs_one_class = False
        weight: NonNegative = 0.1
        head_weight: NonNegative = 0.01

    settings: Settings

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.anchored = anchored_weights(setup.model)

    def penalty(self, batch: Batch) -> dict[str, Tensor]:
        settings = self.settings
        terms = [
            F.mse_loss(weight, anchor, reduction="sum") * (settings.head_weight if stage == HEAD else settings.weight)
            for weight, anchor, stage in self.anchored
        ]
        return {"distance": torch.stack(terms).sum() / 2}


METHOD = L2Sp
