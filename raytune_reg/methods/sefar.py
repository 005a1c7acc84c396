"""SEFAR: a second head learns from randomly masked features, and teaches the first.

Formula: L1 + L2 + λ·L3. L1 is the loss as the other methods make it. L2 is the same loss for a second head
    W2 on K = F ∘ M, where F is the pooled feature and M a fresh binary mask for each image and step, with
    a share `sparsity` of zeros and no rescaling. L3 pulls softmax(W1·F / t) towards the detached
    softmax(W2·K / t), by KL divergence or mean squared error. Only W1 is exported.
Paper: "SEFAR: Sparse-feature-based Regularization for Fine-tuning on Limited Downstream Data".
Ranges: `sparsity` 0.1 to 0.7, `temperature` t 0.5 to 10, `weight` λ 0.1 to 10.
Departures: none. The paper leaves the direction of the KL divergence open; this is distillation's usual
    KL(teacher ‖ student), with no factor of t².
"""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raytune_reg import randomness
from raytune_reg.methods.base import Batch, Method, Setup
from raytune_reg.settings import NonNegative, Positive, Share


class Sefar(Method):
    class Settings(Method.Settings):
        sparsity: Share = 0.3
        temperature: Positive = 1.0
        weight: NonNegative = 1.0
        divergence: Literal["kl", "mse"] = "kl"

    settings: Settings

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.seed = setup.seed
        self.head = nn.Linear(setup.model.feature_width, len(setup.model.classes))
        self.mask_key = nn.Buffer(torch.tensor(0), persistent=False)

    def start_epoch(self, epoch: int) -> None:
        self.mask_key.fill_(randomness.epoch_key(self.seed, "sefar", epoch))

    def penalty(self, batch: Batch) -> dict[str, Tensor]:
        settings = self.settings
        mask = randomness.uniform(self.mask_key, batch.ids, self.head.in_features) >= settings.sparsity
        sparse_logits = self.head(batch.features * mask)
        student = (batch.logits / settings.temperature).log_softmax(1)
        teacher = (sparse_logits.detach() / settings.temperature).log_softmax(1)
        if settings.divergence == "kl":
            gap = F.kl_div(student, teacher, reduction="batchmean", log_target=True)
        else:
            gap = F.mse_loss(student.exp(), teacher.exp())
        return {"sparse_head": batch.loss(sparse_logits), "distillation": settings.weight * gap}


METHOD = Sefar
