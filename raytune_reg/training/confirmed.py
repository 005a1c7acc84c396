"""Keeps every method from overruling or down-weighting a label that a person has confirmed."""

from dataclasses import replace

import torch
from torch import Tensor

from raytune_reg.methods.base import Batch, Method
from raytune_reg.tasks.task import Criterion

_CERTAIN_LOGIT = 15.0


def as_certain(batch: Batch, confirmed: Tensor, targets: Tensor) -> Batch:
    """Return a batch for `revise` in which the model agrees with each confirmed label, so that no method doubts it."""
    rows = confirmed[:, None]
    logits = torch.where(rows, _CERTAIN_LOGIT * (2 * targets - 1), batch.logits)
    return replace(batch, logits=logits, targets=torch.where(rows, targets, batch.targets))


def revised_by(method: Method, batch: Batch, confirmed: Tensor) -> Batch:
    """Let a method revise a batch, but not change a confirmed row's target or lower its weight."""
    targets, weights = batch.targets.clone(), batch.weights.clone()  # the method may write to them in place
    revised = method.revise(batch)
    return replace(
        revised,
        targets=torch.where(confirmed[:, None], targets, revised.targets),
        weights=torch.where(confirmed, weights.maximum(revised.weights), revised.weights),
    )


def with_plain_loss(batch: Batch, confirmed: Tensor, plain: Criterion) -> Batch:
    """Return a batch for the loss in which confirmed rows have the plain loss, and no penalty moves their logits.

    A robust loss, or a penalty such as an abstention's, would discount the very labels that the model finds unlikely.
    """

    def criterion(logits: Tensor, targets: Tensor) -> Tensor:
        return torch.where(confirmed, plain(logits, targets), batch.criterion(logits, targets))

    logits = torch.where(confirmed[:, None], batch.logits.detach(), batch.logits)
    return replace(batch, logits=logits, criterion=criterion)
