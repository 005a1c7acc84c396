"""Scales a model's logits so that its confidence is its chance of being right."""

import torch
from torch import Tensor

from raytune_reg.tasks.task import Task

_MAX_VALUES = 500_000
_PRIOR_WIDTH = 0.7
"""The prior's standard deviation on the log factor. Without it, a few correct val images would make that infinite."""


def fit_sharpness(task: Task, logits: Tensor, posterior: Tensor) -> float:
    """Fit the likeliest factor on the logits. `posterior` holds each image's probability of each true class."""
    step = logits.numel() // _MAX_VALUES + 1
    logits, posterior, loss = logits[::step].cpu(), posterior[::step], task.loss()
    softmaxes = len(task.softmax_logits(logits))

    def cost(log_factor: Tensor) -> float:
        return float(
            softmaxes * loss(logits * log_factor.exp(), posterior).mean() + (log_factor / _PRIOR_WIDTH) ** 2 / 2
        )

    return min(torch.linspace(-2, 2, 81), key=cost).exp().item()
