"""The optimizer, and each parameter's learning rate as a function of the epoch."""

import math
from collections import defaultdict

import torch
from timm.optim import param_groups_layer_decay
from torch import nn

from raytune_reg.settings import TrainSettings


def create_optimizer(parameters: list[nn.Parameter], settings: TrainSettings) -> torch.optim.Optimizer:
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


def layer_decay_factors(net: nn.Module, decay: float) -> dict[nn.Parameter, float]:
    groups = param_groups_layer_decay(net, layer_decay=decay) if decay < 1 else []
    return {parameter: group["lr_scale"] for group in groups for parameter in group["params"]}


def set_rates(optimizer: torch.optim.Optimizer, rates: dict[nn.Parameter, float]) -> None:
    """One group for each distinct rate, since each group costs a kernel launch. The moments carry over."""
    by_rate = defaultdict(list)
    for parameter, rate in rates.items():
        by_rate[rate].append(parameter)
    optimizer.param_groups.clear()
    for rate, parameters in by_rate.items():
        optimizer.add_param_group({"params": parameters, "lr": rate})
