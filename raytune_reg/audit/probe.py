"""Probes: cheap models that are fitted to frozen features."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

_PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0)
_BANDWIDTH = 1.5
_MIN_LANDMARKS = 1024
_MAX_WORK = 3e10
"""The limit on images × landmarks², which takes about a second."""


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


class KernelRidge:
    """Least squares with a Gaussian kernel, which scores each image as if that one had been left out of the fit.

    One eigendecomposition gives every such fold, for any penalty and targets. Large sets use Nyström's landmarks.
    """

    def __init__(self, blocks: Sequence[Tensor]) -> None:
        """Decompose the kernel, in which each block of features has the same weight."""
        points = F.normalize(torch.cat([_standardised(block) for block in blocks], 1))
        count = max(_MIN_LANDMARKS, int(math.sqrt(_MAX_WORK / len(points))))
        landmarks = points[torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[:count]]
        root = torch.linalg.cholesky(_kernel(landmarks, landmarks) + 1e-2 * torch.eye(len(landmarks)))
        mapped = torch.linalg.solve_triangular(root.T, _kernel(points, landmarks), upper=True, left=False)
        mapped -= mapped.mean(0)
        variances, directions = torch.linalg.eigh(mapped.T @ mapped)
        self.variances, self.rotated = variances.clamp(min=0), mapped @ directions

    def leave_one_out(self, targets: Tensor, penalty: float) -> Tensor:
        shrink, mean = 1 / (self.variances + penalty), targets.mean(0)
        fitted = mean + self.rotated @ (shrink[:, None] * (self.rotated.T @ (targets - mean)))
        leverage = torch.cat([part.square() @ shrink for part in self.rotated.split(4096)])[:, None] + 1 / len(targets)
        return (fitted - leverage * targets) / (1 - leverage).clamp(min=1e-3)

    def best_penalty(self, targets: Tensor) -> tuple[float, float]:
        """Return the least mean squared error, and the penalty that gives it."""
        return min(
            (F.mse_loss(self.leave_one_out(targets, penalty), targets).item(), penalty) for penalty in _PENALTIES
        )


def best_ridge(blocks: Sequence[Tensor], targets: Tensor) -> tuple[float, float, KernelRidge]:
    """Fit the last block alone and all blocks together. Return the better one's error, penalty and model."""
    ridges = map(KernelRidge, [blocks[-1:], blocks] if len(blocks) > 1 else [blocks])
    return min(((*ridge.best_penalty(targets), ridge) for ridge in ridges), key=lambda fit: fit[0])


def _kernel(points: Tensor, landmarks: Tensor) -> Tensor:
    return (points @ landmarks.T).sub_(1).mul_(_BANDWIDTH).exp_()


def _standardised(features: Tensor) -> Tensor:
    """Standardise only in part, so that a feature that hardly varies is not blown up."""
    deviations = features.std(0, correction=0)
    return F.normalize((features - features.mean(0)) / (deviations + 0.3 * deviations.mean() + 1e-12))
