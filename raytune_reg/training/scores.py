"""How well logits agree with labels."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_SOFTNESS = 0.25


def accuracy(logits: Tensor, labels: Tensor) -> float:
    return (logits.argmax(1).cpu() == labels).sum().item() / len(labels)


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """How far each label's logit is above every other."""
    return logits.gather(1, labels[:, None])[:, 0] - logits.scatter(1, labels[:, None], -torch.inf).amax(1)


def image_scores(logits: Tensor, labels: Tensor) -> NDArray[np.uint8]:
    """A soft accuracy for each image, from 0 to 255. It is 128 or more exactly where the prediction is right.

    Near misses count in part, so its mean varies less than accuracy. It is bounded, so wrong labels cannot
    dominate it as they do a loss. Margins are relative to the logits' spread, so confidence earns nothing.
    """
    if not len(labels):
        return np.empty(0, np.uint8)
    logits = logits.cpu()
    spread = logits.var(1).mean().sqrt().clamp(min=1e-12)
    levels = (255 * (margins(logits, labels) / (_SOFTNESS * spread)).sigmoid()).round()
    return torch.where(logits.argmax(1) == labels, levels.clamp(min=128), levels.clamp(max=127)).byte().numpy()


def val_metrics(scores: NDArray[np.uint8]) -> dict[str, float]:
    if not len(scores):
        return {}
    return {"val/accuracy": float((scores >= 128).mean()), "val/soft_accuracy": float(scores.mean() / 255)}
