"""What a method is, and what it gets to see."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from raytune_reg.methods.settings import MethodSettings
from raytune_reg.models.classifier import Classifier
from raytune_reg.settings import TrainSettings
from raytune_reg.tasks.task import Criterion
from raytune_reg.tasks.task import cross_entropy as cross_entropy


@dataclass(frozen=True)
class Probe:
    posterior: NDArray[np.float32]
    """[training images, classes]"""
    lr_scale: float


@dataclass(frozen=True)
class Setup:
    model: Classifier
    """With its starting weights, on its device."""
    labels: Tensor
    """The given label of each training image, by id. After a probe, the one that it believes.

    In multi-label data, a row of true and false.
    """
    train: TrainSettings
    images: Callable[[Tensor], Tensor]
    """The training images with these ids, not augmented, as the model takes them."""
    memo: dict[str, Any] = field(default_factory=dict)
    """Outlives the trial: later trials in this process with the same model and data get the same one."""
    probe: Probe | None = None

    def batches(self, ids: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for part in ids.split(self.train.batch_size):
            yield self.images(part), self.labels[part]


@dataclass(frozen=True)
class Batch:
    ids: Tensor
    logits: Tensor
    features: Tensor
    """What the head reads."""
    targets: Tensor
    """A distribution over the classes for each image or, in multi-label data, a 0 or 1 for each label."""
    weights: Tensor
    """A factor on each image's loss; all ones give the plain mean."""
    criterion: Criterion

    def loss(self, logits: Tensor) -> Tensor:
        return (self.criterion(logits, self.targets) * self.weights).mean()


class Method(nn.Module):
    """A regularizer. Override the hooks that it needs.

    Keep all state in buffers and parameters, and update it in place: checkpoints then need no help.
    `revise`, `criterion`, `penalty` and `project` run at every step, so they must not read a tensor's value
    on the host (`.item()`, `if tensor`, mask indexing), which would stall a GPU.
    """

    Settings: ClassVar[type[MethodSettings]] = MethodSettings

    def __init__(self, settings: Any, setup: Setup) -> None:
        """May freeze parameters of the model. Frozen BatchNorm layers keep their statistics."""
        super().__init__()
        self.settings = settings

    def start_epoch(self, epoch: int) -> None:
        """Epochs count from 1."""

    def lr_factors(self) -> dict[str, float]:
        """For the epoch about to start, by parameter name in the timm model."""
        return {}

    def revise(self, batch: Batch) -> Batch:
        """Replaces targets or weights, with no gradient. Every worker sees the whole batch, so their state agrees."""
        return batch

    def criterion(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The loss of each image. A method that overrides it decides the loss."""
        return cross_entropy(logits, targets)

    def penalty(self, batch: Batch) -> dict[str, Tensor]:
        """Named terms to add to the loss, from this worker's rows. One that depends on images is their mean."""
        return {}

    def project(self) -> None:
        """Changes the model's weights after the optimizer has."""

    def end_epoch(self) -> None:
        """Runs before the model is validated and saved."""

    def metrics(self) -> dict[str, Tensor]:
        """Scalars to log at the end of an epoch."""
        return {}

    def current_labels(self) -> Tensor | None:
        """What the method now takes each training image's class to be, if it relabels."""
        return None

    @classmethod
    def has_criterion(cls) -> bool:
        return cls.criterion is not Method.criterion
