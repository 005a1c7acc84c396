"""Audits labels with a probe: a cheap model on frozen features, which scores each image without seeing its label."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from raytune_reg.audit import multi_label_noise, single_label_noise
from raytune_reg.audit.findings import LabelAudit
from raytune_reg.audit.probe import KernelRidge, best_ridge

_PENALTY_REDUCTION = 3
"""The second fit needs this much less penalty, because its targets are less noisy."""
_MIN_IMAGES_TO_DISTINGUISH = 40
_CLEARLY_ABOVE_CHANCE = 0.6


def audit_labels(
    features: Sequence[Tensor],
    labels: Tensor,
    classes: int,
    groups: Tensor | None = None,
    confirmed: Tensor | None = None,
) -> LabelAudit:
    """Estimate which labels are wrong.

    `features` holds one or more [images, width] blocks, such as those of several depths, with the deepest last.
    `labels` holds class indices or, for multi-label data, a row of booleans for each image.
    """
    multi_label = labels.ndim > 1
    targets = (labels if multi_label else F.one_hot(labels, classes)).float()
    _, penalty, ridge = best_ridge(features, targets)
    scores = ridge.leave_one_out(targets, penalty)
    if multi_label:
        return multi_label_noise.infer_errors(scores, labels)
    posterior, transition = single_label_noise.infer_true_classes(scores, labels)
    refitted = ridge.leave_one_out(posterior, penalty / _PENALTY_REDUCTION)
    # A label leaks into its own second score through its neighbours' posteriors, so that alone would miss errors.
    combined = scores / (scores.std() + 1e-12) + refitted / (refitted.std() + 1e-12)
    return single_label_noise.infer_errors(combined, labels, transition)


def can_distinguish(one: Tensor, other: Tensor) -> bool:
    """Return whether a probe can tell two sets of features apart. If there are too few images to know, return True."""
    sides = torch.cat([torch.zeros(len(one)), torch.ones(len(other))])
    guesses = KernelRidge([torch.cat([one, other])]).leave_one_out(sides[:, None], penalty=1.0)[:, 0] > 0.5
    return len(sides) < _MIN_IMAGES_TO_DISTINGUISH or (guesses == sides).float().mean().item() > _CLEARLY_ABOVE_CHANCE
