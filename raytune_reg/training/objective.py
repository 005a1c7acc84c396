"""A model and its methods as one module, whose forward pass gives the terms of the loss."""

from contextlib import nullcontext
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raytune_reg import methods
from raytune_reg.config.schema import Config
from raytune_reg.methods.base import Batch, Method, Setup, Supervision
from raytune_reg.models.classifier import Classifier
from raytune_reg.training.ranks import Ranks


class Objective(nn.Module):
    def __init__(self, model: Classifier, labels: Tensor, config: Config, ranks: Ranks, bf16: bool) -> None:
        super().__init__()
        self.model = model
        self.labels = labels
        self.ranks = ranks
        self.bf16 = bf16
        setup = Setup(model, labels, config.train.seed)
        self.methods: dict[str, Method] = {
            name: methods.find(name)(settings, setup) for name, settings in config.methods.items()
        }
        self.method_state = nn.ModuleDict(self.methods).to(ranks.device, model.mean.dtype)
        self.criterion = partial(F.cross_entropy, reduction="none")

    def forward(self, images: Tensor, ids: Tensor) -> dict[str, Tensor]:
        """Takes this worker's images and the whole batch's ids. Each term is a mean over this worker's rows."""
        with torch.autocast(images.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            logits, features = self.model(images)
        rows = self.ranks.share(len(ids))
        targets, weights = self._supervise(ids, self.ranks.gather(logits.detach(), len(ids)))
        batch = Batch(ids[rows], logits, features, Supervision(targets[rows], weights[rows]), self.criterion)
        terms = {"labels": batch.loss(logits)}
        for name, method in self.methods.items():
            terms |= {f"{name}_{term}": value for term, value in method.penalty(batch).items()}
        return terms

    @torch.no_grad()
    def project(self) -> None:
        for method in self.methods.values():
            method.project()

    @torch.no_grad()
    def metrics(self) -> dict[str, float]:
        return {
            f"{name}/{metric}": value.item()
            for name, method in self.methods.items()
            for metric, value in method.metrics().items()
        }

    @torch.no_grad()
    def _supervise(self, ids: Tensor, logits: Tensor) -> Supervision:
        targets = torch.zeros_like(logits).scatter_(1, self.labels[ids][:, None], 1.0)
        supervision = Supervision(targets, logits.new_ones(len(ids)))
        for method in self.methods.values():
            supervision = method.revise(ids, logits, supervision)
        return supervision
