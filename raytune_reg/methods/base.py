"""What a method is, and what it gets to see."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from raytune_reg import settings
from raytune_reg.models.classifier import Classifier

Criterion = Callable[[Tensor, Tensor], Tensor]
"""From logits and targets to a loss for each image."""


@dataclass(frozen=True)
class Setup:
    model: Classifier
    """With its starting weights, on its device."""
    labels: Tensor
    """The given label of each training image, by id."""
    seed: int


class Supervision(NamedTuple):
    targets: Tensor
    """A distribution over the classes for each image."""
    weights: Tensor
    """A factor on each image's loss; all ones give the plain mean."""


@dataclass(frozen=True)
class Batch:
    """This worker's rows of a step."""

    ids: Tensor
    logits: Tensor
    features: Tensor
    supervision: Supervision
    criterion: Criterion

    def loss(self, logits: Tensor) -> Tensor:
        return (self.criterion(logits, self.supervision.targets) * self.supervision.weights).mean()


class Method(nn.Module):
    """A regularizer. Override the hooks that it needs.

    Keep all state in buffers and parameters, and update it in place: checkpoints then need no help.
    `revise`, `penalty` and `project` run at every step, so they must not read a tensor's value on the
    host (`.item()`, `if tensor`, mask indexing), which would stall a GPU.
    """

    class Settings(settings.Settings):
        pass

    def __init__(self, settings: Any, setup: Setup) -> None:
        super().__init__()
        self.settings = settings

    def start_epoch(self, epoch: int) -> None:
        """Epochs count from 1."""

    def revise(self, ids: Tensor, logits: Tensor, supervision: Supervision) -> Supervision:
        """Changes targets or weights, with no gradient. Every worker sees the whole batch, so their state agrees."""
        return supervision

    def penalty(self, batch: Batch) -> dict[str, Tensor]:
        """Named terms to add to the loss. One that depends on images is a mean over the batch's rows."""
        return {}

    def project(self) -> None:
        """Changes the model's weights after the optimizer has."""

    def metrics(self) -> dict[str, Tensor]:
        """Scalars to log at the end of an epoch."""
        return {}
