"""The linear probe: a head that is fitted to frozen features."""

import torch
import torch.nn.functional as F
from torch import Tensor


def fit_head(features: Tensor, targets: Tensor, penalty: float, multi_label: bool = False) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of a ridge-penalised logistic regression on soft targets."""
    centre = features.mean(0)
    scale = (features - centre).norm(dim=1).mean().clamp(min=1e-12)
    inputs = (features - centre) / scale
    weight = features.new_zeros(targets.shape[1], len(centre), requires_grad=True)
    bias = features.new_zeros(targets.shape[1], requires_grad=True)
    solver = torch.optim.LBFGS([weight, bias], max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        solver.zero_grad()
        logits = F.linear(inputs, weight, bias)
        # Each label is a regression of its own, so the losses are summed over the labels, as the penalty is.
        data_loss = (
            F.binary_cross_entropy_with_logits(logits, targets) * len(bias)
            if multi_label
            else F.cross_entropy(logits, targets)
        )
        total = data_loss + penalty * (weight.square().sum() + bias.square().sum() / 100) / len(inputs)
        total.backward()
        return total.detach()

    solver.step(loss)
    return weight.detach() / scale, (bias - weight @ centre / scale).detach()
