"""A score for each val image, so that two models can be compared image by image."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from raytune_reg.settings import Metric
from raytune_reg.tasks import metrics
from raytune_reg.tasks.task import Task

_SOFTNESS = 0.25


@dataclass(frozen=True)
class ValScores:
    metric: Metric
    exact: NDArray[np.float64]
    """Their mean is the metric. For accuracy each is 0 or 1, and otherwise a pseudo-value."""
    soft: NDArray[np.float64]
    """Their mean varies less than the metric, so it is better to choose by."""

    def __len__(self) -> int:
        return len(self.exact)

    def to_bytes(self) -> bytes:
        """For accuracy, a byte for each image: its soft score, which is 128 or more where the prediction is right."""
        if self.metric == "accuracy":
            return (255 * self.soft).round().astype(np.uint8).tobytes()
        return self.exact.astype(np.float32).tobytes()

    @classmethod
    def from_bytes(cls, metric: Metric, stored: bytes) -> "ValScores":
        if metric == "accuracy":
            levels = np.frombuffer(stored, np.uint8)
            return cls(metric, (levels >= 128).astype(float), levels / 255)
        values = np.frombuffer(stored, np.float32).astype(float)
        return cls(metric, values, values)


class Validation(NamedTuple):
    scores: ValScores
    scalars: dict[str, float]
    """By their tags in TensorBoard."""


def validate(task: Task, metric: Metric, logits: Tensor, labels: Tensor) -> Validation:
    logits = logits.cpu()
    if not len(labels):
        return Validation(ValScores.from_bytes(metric, b""), {})
    scalars = {f"val/{name}": metrics.measure(task, name, logits, labels).value for name in ("accuracy", metric)}
    if metric != "accuracy":
        values = metrics.pseudo_values(task, metric, logits, labels).numpy()
        return Validation(ValScores(metric, values, values), scalars)
    scores = ValScores.from_bytes(metric, _soft_accuracy_levels(task, logits, labels).numpy().tobytes())
    return Validation(scores, scalars | {"val/soft_accuracy": float(scores.soft.mean())})


def _soft_accuracy_levels(task: Task, logits: Tensor, labels: Tensor) -> Tensor:
    """A sigmoid of each label's margin, from 0 to 255.

    Near misses count in part, so the mean varies less than accuracy. It is bounded, so wrong labels cannot
    dominate it as they do a loss. Margins are relative to the logits' spread, so confidence earns nothing.
    """
    spread = logits.var(1).mean().sqrt().clamp(min=1e-12)
    levels = (255 * (task.margins(logits, labels) / (_SOFTNESS * spread)).sigmoid()).round()
    return torch.where(task.is_right(logits, labels), levels.clamp(min=128), levels.clamp(max=127)).byte()
