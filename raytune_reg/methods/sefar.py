"""SEFAR: a second head learns from randomly masked features, and teaches the first.

Formula: L1 + L2 + λ·L3. L1 is the loss as the other methods make it. L2 is the same loss for a second head
    W2 on K = F ∘ M, where F is the pooled feature and M a fresh binary mask for each image and step, with
    a fraction `sparsity` of zeros and no rescaling. L3 pulls softmax(W1·F / t) towards the detached
    softmax(W2·K / t), by KL divergence or mean squared error. W1 is exported, unless `predict_with` asks for
    W2, as the ablation of the paper's Table 3 does. `log_bounds` logs R1(F) and R2(K) after each epoch.
Paper: "SEFAR: Sparse-feature-based Regularization for Fine-tuning on Limited Downstream Data".
Ranges: `sparsity` 0.1 to 0.7, `temperature` t 0.5 to 10, `weight` λ 0.1 to 10.
Departures: the paper leaves the direction of the KL divergence open; this is distillation's usual
    KL(teacher ‖ student), with no factor of t². `masked_second` fixes one mask for all images, so that the
    result is an ordinary timm model.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raytune_reg import randomness
from raytune_reg.methods.base import Batch, Method, Setup
from raytune_reg.methods.settings import MethodSettings
from raytune_reg.models import kernel_bounds
from raytune_reg.settings import NonNegative, Positive, Share


class Sefar(Method):
    class Settings(MethodSettings):
        needs_backbone = False
        needs_one_class = False
        sparsity: Share = 0.3
        temperature: Positive = 1.0
        weight: NonNegative = 1.0
        divergence: Literal["kl", "mse"] = "kl"
        predict_with: Literal["first", "second", "masked_second"] = "first"
        log_bounds: bool = False

    settings: Settings

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.setup = setup
        self.head = nn.Linear(setup.model.feature_width, len(setup.model.classes)).to(setup.model.mean.device)
        # If W1 starts at zero, so does W2, since a random teacher would only mislead it.
        for weight in self.head.parameters():
            weight.data *= setup.model.head[0].weight.any()
        self.mask_key = nn.Buffer(torch.tensor(0), persistent=False)
        # To validate and save W2, it replaces W1 in the model between epochs. Meanwhile `kept` holds W1.
        self.swapped = [] if settings.predict_with == "first" else list(setup.model.head[0].parameters())
        self.kept = nn.ParameterList(weight.detach().clone() for weight in self.swapped).requires_grad_(False)

    @torch.no_grad()
    def start_epoch(self, epoch: int) -> None:
        for weight, kept in zip(self.swapped, self.kept, strict=True):
            weight.copy_(kept)
        self.mask_key.fill_(randomness.epoch_key(self.setup.train.seed, "sefar", epoch))

    def penalty(self, batch: Batch) -> dict[str, Tensor]:
        settings = self.settings
        sparse_logits = self.head(batch.features * self._masks(batch.ids))
        student, teacher = (
            self.setup.model.task.softmax_logits(logits / settings.temperature).log_softmax(1)
            for logits in (batch.logits, sparse_logits.detach())
        )
        if settings.divergence == "kl":
            divergence = F.kl_div(student, teacher, reduction="batchmean", log_target=True)
        else:
            divergence = F.mse_loss(student.exp(), teacher.exp())
        return {"sparse_head": batch.loss(sparse_logits), "distillation": settings.weight * divergence}

    def metrics(self) -> dict[str, Tensor]:
        if not self.settings.log_bounds:
            return {}
        model, ids = self.setup.model.eval(), kernel_bounds.sample_of(len(self.setup.labels))
        outputs = [model(images) for images, _ in self.setup.batches(ids)]
        logits, features = map(torch.cat, zip(*outputs, strict=True))
        sparse, targets = (
            kernel_bounds.masked(features, self.settings.sparsity),
            model.task.targets(self.setup.labels[ids], logits),
        )
        return dict(zip(("R1", "R2"), kernel_bounds.kernel_bounds(features, sparse, targets), strict=True))

    def end_epoch(self) -> None:
        for weight, kept, second in zip(self.swapped, self.kept, self.head.parameters(), strict=False):
            kept.copy_(weight)
            masked = second.ndim > 1 and self.settings.predict_with == "masked_second"
            weight.copy_((second * self._masks(self.mask_key.new_zeros(1)) if masked else second).view_as(weight))

    def _masks(self, ids: Tensor) -> Tensor:
        return randomness.uniform(self.mask_key, ids, self.head.in_features) >= self.settings.sparsity


METHOD = Sefar
