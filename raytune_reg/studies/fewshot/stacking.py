"""Many episodes of a plain linear probe in one trainer. A step on 25 feature vectors is nearly all overhead.

Each episode has its own head, and its own rows of every batch, in the order that it would have alone. The
optimizers work weight by weight, so the heads never meet.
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

HEIGHT = 32
"""A shorter stack is filled up, so that an episode's roundings do not depend on how many others there are."""


def can_stack(config: Config, start: Classifier) -> bool:
    """Any other method may have weights of its own, or look across a batch."""
    return isinstance(start, HeadOnly) and list(config.methods) == ["linear_probe"] and not config.train.balance_classes


def stacked_trainer(
    episodes: list[Episode], config: Config, start: Classifier, images: TrialData, device: str
) -> Trainer:
    episodes = (episodes + episodes[-1:] * HEIGHT)[:HEIGHT]
    rows, labels = (np.concatenate([getattr(e, name) for e in episodes]) for name in ("support", "support_labels"))
    batch_size = HEIGHT * min(config.train.batch_size, len(episodes[0].support))
    config = config.model_copy(update={"train": config.train.model_copy(update={"batch_size": batch_size})})
    features = images.val[rows][None]
    data = TrialData(features, labels, images.val[:0], labels[:0])
    trainer = Trainer(config, _StackedHeads(start), data, Ranks(torch.device(device)))
    trainer.batches = _StackedFeatures(features, trainer, [episode.seed for episode in episodes])
    trainer.objective.weights *= HEIGHT  # the sum of the episodes' mean losses, so that each gets its own gradient
    return trainer


@torch.no_grad()
def query_logits(trainer: Trainer, place: int, features: Tensor) -> Tensor:
    (layer,) = trainer.model.head
    logits = features.to(layer.weight) @ layer.weight.flatten(1).chunk(HEIGHT)[place].T
    return logits if layer.bias is None else logits + layer.bias.chunk(HEIGHT)[place]


class _StackedHeads(HeadOnly):
    def __init__(self, one: Classifier) -> None:
        super().__init__(one)
        for parameter in self.parameters():
            parameter.data = torch.cat([parameter.data] * HEIGHT)

    def forward(self, features: Tensor) -> Outputs:
        (layer,), width = self.head, features.shape[1]
        logits = features.view(HEIGHT, -1, width) @ layer.weight.view(HEIGHT, -1, width).mT
        logits = logits if layer.bias is None else logits + layer.bias.view(HEIGHT, 1, -1)
        return Outputs(logits.flatten(0, 1).to(features.dtype), features)


class _StackedFeatures(TrainingFeatures):
    def __init__(self, views: NDArray[np.float32], trainer: Trainer, seeds: list[int]) -> None:
        super().__init__(views, trainer.ranks.device, trainer.model.mean.dtype)
        self.seeds = seeds

    def shuffled(self, settings: TrainSettings, epoch: int, batch_size: int, rows: slice) -> Batches:
        each = self.views.shape[1] // HEIGHT
        orders = [order_of(each, seed, epoch, batch_size // HEIGHT) + each * k for k, seed in enumerate(self.seeds)]
        return ((self.plain(ids), ids) for ids in torch.cat(orders, 1).to(self.device))
