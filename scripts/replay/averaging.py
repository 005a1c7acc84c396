"""A running average of a model's weights. It is recorded so that the replay can show whether it would help."""

import copy

import torch

from raytune_reg.models.classifier import Classifier

_UPDATES_PER_EPOCH = 8
_RECENCY = 5
"""The mean age of the averaged weights is 1 / (_RECENCY + 1) of the training so far."""


class WeightAverage:
    """Polynomial-decay averaging (Shamir and Zhang, 2013). Unlike an exponential one, it suits a run of any length."""

    def __init__(self, source: Classifier, steps_per_epoch: int) -> None:
        self.model = copy.deepcopy(source).requires_grad_(False)
        self._source = source
        self._steps_per_epoch = steps_per_epoch
        self._updates_per_epoch = min(_UPDATES_PER_EPOCH, steps_per_epoch)

    @torch.no_grad()
    def after_step(self, epoch: int, step: int) -> None:
        """Update the average if it is due, BatchNorm's statistics included. Epochs and steps count from 1."""
        before, due = (done * self._updates_per_epoch // self._steps_per_epoch for done in (step - 1, step))
        if due == before:
            return
        rate = _RECENCY / ((epoch - 1) * self._updates_per_epoch + due + _RECENCY - 1)
        pairs = zip(self.model.net.state_dict().values(), self._source.net.state_dict().values(), strict=True)
        averages, latest = zip(*(pair for pair in pairs if pair[0].is_floating_point()), strict=True)
        torch._foreach_lerp_(averages, latest, rate)
