"""A linear head on frozen features."""

from collections.abc import Callable

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor


def fit_head(features: Tensor, labels: Tensor, classes: int) -> Callable[[Tensor], Tensor]:
    """From features to logits, by a ridge-penalised logistic regression. Gradients pass through it."""
    centre = features.mean(0)
    scale = (features - centre).norm(dim=1).mean().clamp(min=1e-12)
    # Every class gets a featureless example, so that one missing from a sample still has an output.
    inputs = torch.cat([(features - centre) / scale, features.new_zeros(classes, len(centre))]).cpu().double()
    fitted = LogisticRegression(C=3, max_iter=1000).fit(inputs, torch.cat([labels.cpu(), torch.arange(classes)]))
    weight, bias = features.new_tensor(fitted.coef_), features.new_tensor(fitted.intercept_)
    if classes == 2:  # scikit-learn gives only the second class's margin
        weight, bias = torch.cat([0 * weight, weight]), torch.cat([0 * bias, bias])
    return lambda new: (new - centre) / scale @ weight.T + bias
