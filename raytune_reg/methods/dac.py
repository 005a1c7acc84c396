"""The deep abstaining classifier: an extra output lets the model abstain on an image, for a penalty.

Formula: p_a is the extra output's probability, and h the cross-entropy over the real classes. Through
    `warmup_epochs`, the loss is the cross-entropy over all outputs, h − log(1 − p_a), and s follows
    mean((1 − p_a)·h) with a momentum of 0.95. After that it is (1 − p_a)·h − α·log(1 − p_a), and α rises
    linearly by epoch from s / 64 to 1.
Paper: Thulasidasan et al., "Combating Label Noise in Deep Learning Using Abstention", 2019.
Ranges: `warmup_epochs` 3 to 15.
Departures: the extra output is a separate layer that belongs to the method, so it is not exported.
"""

import torch
from torch import Tensor, nn

from raytune_reg.methods.base import Batch, Method, Setup, cross_entropy
from raytune_reg.methods.settings import LOSS, MethodSettings, Scalars
from raytune_reg.settings import Count


class Dac(Method):
    class Settings(MethodSettings):
        decides = (LOSS,)
        needs_backbone = False
        warmup_epochs: Count = 5

        def in_effect(self, epoch: int, metrics: Scalars) -> object:
            return min(epoch, self.warmup_epochs)

    settings: Settings

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.epochs = setup.train.epochs
        self.abstain = nn.Linear(setup.model.feature_width, 1)
        self.warmup_loss = nn.Buffer(torch.tensor(0.0))
        self.warming_up = nn.Buffer(torch.tensor(True), persistent=False)
        self.price = nn.Buffer(torch.tensor(1.0), persistent=False)

    def start_epoch(self, epoch: int) -> None:
        first = self.settings.warmup_epochs + 1
        if epoch >= first:
            start = self.warmup_loss / 64
            self.warming_up.fill_(False)
            self.price.copy_(start + (1 - start) * (epoch - first) / max(1, self.epochs - first))

    def revise(self, batch: Batch) -> Batch:
        loss = (self._log_not_abstaining(batch).exp() * cross_entropy(batch.logits, batch.targets)).mean()
        running_mean = torch.where(self.warmup_loss > 0, 0.95 * self.warmup_loss + 0.05 * loss, loss)
        self.warmup_loss.copy_(torch.where(self.warming_up, running_mean, self.warmup_loss))
        return batch

    def penalty(self, batch: Batch) -> dict[str, Tensor]:
        """Return the formula minus h, since the main loss already includes h."""
        log_not_abstaining = self._log_not_abstaining(batch)
        discount = log_not_abstaining.expm1() * cross_entropy(batch.logits, batch.targets) * ~self.warming_up
        return {"abstention": ((discount - self.price * log_not_abstaining) * batch.weights).mean()}

    def metrics(self) -> dict[str, Tensor]:
        return {"price": self.price}

    def _log_not_abstaining(self, batch: Batch) -> Tensor:
        """Return log(1 − p_a), in a form that stays finite without clamping p_a."""
        return nn.functional.logsigmoid(batch.logits.logsumexp(1) - self.abstain(batch.features)[:, 0])


METHOD = Dac
