"""SEFAR's R1(F) and R2(K) (its equations 6 and 7): how hard the labels are for ridge regression on the features."""

import torch
from torch import Tensor

from raytune_reg import randomness

RIDGE = 0.01
"""The ridge penalties λ1 and λ2. The paper gives a value only for λ2."""
MAX_IMAGES = 200
"""The paper's batch size. Both bounds grow with the number of images."""


def sample_of(count: int, most: int = MAX_IMAGES) -> Tensor:
    """Return up to `most` random ids below `count`. The same arguments always give the same ids."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:most].sort().values


def masked(features: Tensor, sparsity: float) -> Tensor:
    """Return K = F ∘ M. The mask is fixed, so that K changes only when the features do."""
    rows = torch.arange(len(features), device=features.device)
    return features * (randomness.uniform(0, rows, features.shape[1]) >= sparsity)


def gram(features: Tensor) -> Tensor:
    """Return the paper's FᵀF as [images, images]. Its small eigenvalues need float64."""
    features = features.cpu().double()
    return features @ features.T


def kernel_bounds(features: Tensor, sparse: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return R1 = ½ (s + y)ᵀ(FᵀF + λI)⁻¹(s + y) and R2 = yᵀ(KᵀK + λI)⁻¹y, summed over the outputs.

    s is what the best second head predicts: KᵀK (KᵀK + λI)⁻¹ y.
    """
    y, ridge = targets.cpu().double(), RIDGE * torch.eye(len(targets), dtype=torch.float64)
    duals = torch.linalg.solve(gram(sparse) + ridge, y)
    both = 2 * y - RIDGE * duals
    return (both * torch.linalg.solve(gram(features) + ridge, both)).sum() / 2, (y * duals).sum()
