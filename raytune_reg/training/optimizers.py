"""The optimizer, and its learning rate as a function of the epoch."""

import math
from collections.abc import Iterable

import torch
from torch import nn

from raytune_reg.settings import TrainSettings


def create_optimizer(parameters: Iterable[nn.Parameter], settings: TrainSettings) -> torch.optim.Optimizer:
    lr, decay = settings.lr, settings.weight_decay
    if settings.optimizer == "sgd":
        return torch.optim.SGD(parameters, lr, momentum=0.9, weight_decay=decay, fused=True)
    adam = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return adam(parameters, lr, weight_decay=decay, fused=True)


def learning_rate(settings: TrainSettings, epoch: int) -> float:
    if settings.schedule == "step":  # a tenth after each third: RegSL's "every 10 of 30 epochs"
        return settings.lr * 0.1 ** ((epoch - 1) // math.ceil(settings.epochs / 3))
    if settings.schedule == "cosine":
        return settings.lr * (1 + math.cos(math.pi * (epoch - 1) / settings.epochs)) / 2
    return settings.lr
