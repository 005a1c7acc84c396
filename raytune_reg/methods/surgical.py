"""Surgical fine-tuning: train one stage and the new head, or let gradients choose (Auto-RGN).

Formula: with a `block` from 1 to 4, all other stages are frozen. With `auto`, at the start of each epoch
    each tensor's learning rate is scaled by its ‖grad‖ / ‖W‖, relative to the largest such ratio.
Paper: Lee et al., "Surgical Fine-Tuning Improves Adaptation to Distribution Shifts", 2023.
Ranges: early blocks suit a shift in pixels, late ones a shift in meaning.
Departures: the ratios are measured on 64 images, for the backbone's weight matrices. A bias or a
    normalization scale, whose norm may be zero, takes the rate of the matrix before it. The head keeps the full rate.
"""

from typing import Literal

import numpy as np
import torch

from raytune_reg.methods.base import Method, Setup
from raytune_reg.methods.settings import TRAINED_LAYERS, MethodSettings
from raytune_reg.models.stages import HEAD, stage_of_parameters, train_only

_GRADIENT_IMAGES = 64


class Surgical(Method):
    class Settings(MethodSettings):
        decides = (TRAINED_LAYERS,)
        needs_one_class = False
        block: Literal[1, 2, 3, 4, "auto"] = "auto"

    settings: Settings

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.setup = setup
        if settings.block != "auto":
            train_only(setup.model, {settings.block - 1, HEAD})

    def start_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def lr_factors(self) -> dict[str, float]:
        if self.settings.block != "auto":
            return {}
        model, stages = self.setup.model, stage_of_parameters(self.setup.model)
        backbone = {
            name: weight
            for name, weight in model.net.named_parameters()
            if stages[name] != HEAD and weight.requires_grad
        }
        ratios = self._gradient_ratios({name: w for name, w in backbone.items() if w.ndim > 1 and w.any()})
        largest, factor, factors = max(ratios.values()) or 1.0, 1.0, {}
        for name in backbone:
            factors[name] = factor = ratios[name] / largest if name in ratios else factor
        return factors

    def _gradient_ratios(self, weights: dict[str, torch.Tensor]) -> dict[str, float]:
        setup, tensors = self.setup, list(weights.values())
        ids = np.random.default_rng([setup.train.seed, self.epoch, 1]).permutation(len(setup.labels))
        criterion = setup.model.task.loss()
        totals = [torch.zeros_like(weight) for weight in tensors]
        for images, labels in setup.batches(torch.from_numpy(ids[:_GRADIENT_IMAGES])):
            loss = criterion(setup.model.eval()(images).logits, labels).sum()
            torch._foreach_add_(totals, torch.autograd.grad(loss, tensors, materialize_grads=True))
        return {
            name: (total.norm() / w.norm()).item() for (name, w), total in zip(weights.items(), totals, strict=True)
        }


METHOD = Surgical
