"""Scales a model's logits so that its confidence is its chance of being right, though val labels may be wrong."""

import torch
from torch import Tensor

from raytune_reg.tasks.task import Task

_MAX_VALUES = 500_000
_PRIOR_WIDTH = 0.7
"""The prior's standard deviation on the log factor. Without it, a few correct val images would make that infinite."""


def fit_sharpness(task: Task, logits: Tensor, labels: Tensor, transition: Tensor | None) -> float:
    """Fit the likeliest factor on the logits. The labels may be clean, as noisy as `transition` says, or between."""
    logits, labels = task.softmax_logits(logits), task.softmax_labels(labels)
    step = logits.numel() // _MAX_VALUES + 1
    logits, labels = logits[::step].cpu(), labels[::step]
    clean = torch.zeros_like(logits).scatter_(1, labels[:, None], 1.0)
    noisy = clean if transition is None else transition[:, labels].T.to(clean)

    def log_posterior(log_factor: float) -> float:
        probabilities = (logits * torch.tensor(log_factor).exp()).softmax(1)
        if_clean, if_noisy = (probabilities * clean).sum(1), (probabilities * noisy).sum(1)
        mixed = torch.lerp(if_clean, if_noisy, torch.tensor([[0.0], [0.5], [1.0]]))
        return (mixed + 1e-9).log().sum(1).max().item() - (log_factor / _PRIOR_WIDTH) ** 2 / 2

    return torch.tensor(max(torch.linspace(-2, 2, 81).tolist(), key=log_posterior)).exp().item()
