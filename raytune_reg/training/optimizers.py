"""The optimizer, and each parameter's learning rate at each step."""

import math
from collections import defaultdict

import torch
from timm.optim import param_groups_layer_decay
from torch import nn

from raytune_reg.settings import TrainSettings

_WARM_UP = 0.15


def create_optimizer(parameters: list[nn.Parameter], settings: TrainSettings, graphed: bool) -> torch.optim.Optimizer:
    lr, decay = settings.lr, settings.weight_decay
    optimizer: torch.optim.Optimizer
    if settings.optimizer == "sgd":
        optimizer = torch.optim.SGD(parameters, lr, settings.momentum, weight_decay=decay, fused=True)
    else:
        adam = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
        optimizer = adam(parameters, lr, weight_decay=decay, fused=True, capturable=graphed)
    _step_in_memory_order(optimizer, parameters)
    return optimizer


def _step_in_memory_order(optimizer: torch.optim.Optimizer, parameters: list[nn.Parameter]) -> None:
    """Permute channels-last weights during each optimizer step, so that it sees contiguous tensors.

    Otherwise the CPU's fused kernels copy each weight, gradient and moment twice, which takes a third of a step.
    """
    weights = [weight for weight in parameters if weight.is_cpu and weight.ndim == 4 and not weight.is_contiguous()]

    def permute(*order: int) -> None:
        for weight in weights:
            for tensor in weight, weight.grad, *optimizer.state[weight].values():
                if tensor is not None and tensor.ndim == 4:
                    tensor.data = tensor.data.permute(order)

    optimizer.register_step_pre_hook(lambda *_: permute(0, 2, 3, 1))
    optimizer.register_step_post_hook(lambda *_: permute(0, 3, 1, 2))


def learning_rate(settings: TrainSettings, epoch: int, share_of_epoch: float = 0.0) -> float:
    """Return the scheduled learning rate at a point in an epoch. Epochs count from 1."""
    if settings.schedule == "step":  # divide by 10 after each third of the epochs: RegSL's "every 10 of 30 epochs"
        return settings.lr * 0.1 ** ((epoch - 1) // math.ceil(settings.epochs / 3))
    if settings.schedule == "cosine":
        return settings.lr * (1 + math.cos(math.pi * (epoch - 1) / settings.epochs)) / 2
    if settings.schedule == "one_cycle":
        done = (epoch - 1 + share_of_epoch) / settings.epochs
        return settings.lr * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
    return settings.lr


def layer_decay_factors(net: nn.Module, decay: float) -> dict[nn.Parameter, float]:
    """Return each parameter's factor on the learning rate under layer-wise decay, or nothing if that is off."""
    groups = param_groups_layer_decay(net, layer_decay=decay) if decay < 1 else []
    return {parameter: group["lr_scale"] for group in groups for parameter in group["params"]}


class Rates:
    """Sets the learning rates. Parameters with equal factors share a group, as each group costs a kernel launch."""

    def __init__(self, optimizer: torch.optim.Optimizer, graphed: bool) -> None:
        self.optimizer = optimizer
        self.graphed = graphed
        self._factors: list[float] = []

    def regroup(self, factors: dict[nn.Parameter, float]) -> bool:
        """Group the parameters by factor, keeping the optimizer's state, and return whether anything changed."""
        if list(factors.values()) == self._factors:
            return False
        self._factors, groups = list(factors.values()), defaultdict(list)
        for parameter, factor in factors.items():
            groups[factor].append(parameter)
        self.optimizer.param_groups.clear()
        for factor, parameters in groups.items():
            lr = torch.zeros((), device=parameters[0].device) if self.graphed else 0.0  # a graph would bake in a float
            self.optimizer.add_param_group({"params": parameters, "factor": factor, "lr": lr})
        return True

    def set(self, lr: float) -> None:
        for group in self.optimizer.param_groups:
            if self.graphed:
                group["lr"].fill_(lr * group["factor"])
            else:
                group["lr"] = lr * group["factor"]
