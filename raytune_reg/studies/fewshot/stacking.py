"""Trains many linear-probe episodes in one trainer, because a step on 25 feature vectors is nearly all overhead.

Each episode has its own head, and its own rows of every batch, in the order that it would have alone. The
optimizers update each weight independently, so the heads do not affect each other.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from raytune_reg.config.schema import Config
from raytune_reg.models.classifier import Classifier, Outputs
from raytune_reg.models.head_only import HeadOnly
from raytune_reg.settings import TrainSettings
from raytune_reg.studies.fewshot.episodes import Episode
from raytune_reg.training.batches import Batches, TrainingFeatures, order_of
from raytune_reg.training.ranks import Ranks
from raytune_reg.training.trainer import Trainer, TrialData

STACK_SIZE = 32
"""A smaller stack is padded, so that an episode's rounding errors do not depend on the number of episodes."""


def can_stack(config: Config, start: Classifier) -> bool:
    """Return whether this is a plain linear probe. Other methods may have their own weights, or mix a batch's rows."""
    return isinstance(start, HeadOnly) and list(config.methods) == ["linear_probe"] and not config.train.balance_classes


class StackedLearner:
    """Trains up to `STACK_SIZE` episodes of a linear probe at once."""

    def __init__(
        self, episodes: list[Episode], config: Config, start: Classifier, images: TrialData, device: str
    ) -> None:
        self.episodes, self._images = episodes, images
        padded = episodes + episodes[-1:] * (STACK_SIZE - len(episodes))
        features = images.val[np.concatenate([episode.support for episode in padded])][None]
        labels = np.concatenate([episode.support_labels for episode in padded])
        batch_size = STACK_SIZE * min(config.train.batch_size, len(episodes[0].support))
        config = config.model_copy(update={"train": config.train.model_copy(update={"batch_size": batch_size})})
        data = TrialData(features, labels, images.val[:0], labels[:0])
        self.trainer = Trainer(config, _StackedHeads(start), data, Ranks(torch.device(device)))
        self.trainer.batches = _StackedFeatures(features, self.trainer, [episode.seed for episode in padded])
        # Summing the episodes' mean losses gives each head the gradient that it would have alone.
        self.trainer.objective.weights *= STACK_SIZE

    @torch.no_grad()
    def query_logits(self) -> list[Tensor]:
        """Return the logits of each episode's queries, from its own head."""
        (layer,), results = self.trainer.model.head, []
        for position, episode in enumerate(self.episodes):
            features = torch.tensor(self._images.val[episode.queries]).to(layer.weight)
            logits = features @ layer.weight.flatten(1).chunk(STACK_SIZE)[position].T
            if layer.bias is not None:
                logits += layer.bias.chunk(STACK_SIZE)[position]
            results.append(logits)
        return results


class _StackedHeads(HeadOnly):
    def __init__(self, one: Classifier) -> None:
        super().__init__(one)
        for parameter in self.parameters():
            parameter.data = torch.cat([parameter.data] * STACK_SIZE)

    def forward(self, features: Tensor) -> Outputs:
        (layer,), width = self.head, features.shape[1]
        logits = features.view(STACK_SIZE, -1, width) @ layer.weight.view(STACK_SIZE, -1, width).mT
        logits = logits if layer.bias is None else logits + layer.bias.view(STACK_SIZE, 1, -1)
        return Outputs(logits.flatten(0, 1).to(features.dtype), features)


class _StackedFeatures(TrainingFeatures):
    def __init__(self, views: NDArray[np.float32], trainer: Trainer, seeds: list[int]) -> None:
        super().__init__(views, trainer.ranks.device, trainer.model.mean.dtype)
        self.seeds = seeds

    def shuffled(self, settings: TrainSettings, epoch: int, batch_size: int, rows: slice) -> Batches:
        each = self.views.shape[1] // STACK_SIZE
        orders = [order_of(each, seed, epoch, batch_size // STACK_SIZE) + each * k for k, seed in enumerate(self.seeds)]
        return ((self.plain(ids), ids) for ids in torch.cat(orders, 1).to(self.device))
