"""RegSL's Theorem 4.1. With probability 1 − 2δ, the expected loss is at most

    L̂ + ε + C2 · sqrt((36 / ε² · C1² · H · log(4 L H C2) · α² · Σ D_i² + 3 log(n / δ) + 8) / n),
    where α = Σ_i Π_{j ≠ i} (B_j + D_j).

α is a product over all layers and overflows in a deep network, so this works in logarithms.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from torch import Tensor

from raytune_reg.models.classifier import Classifier, TextClassifier
from raytune_reg.tasks import Task

DELTA = 0.025
ASSUMPTIONS = (
    "The network is a plain chain of its weight matrices with 1-Lipschitz activations. Biases, normalization, skip "
    "connections, attention and the overlap of a convolution's patches are left out, so for a real backbone this is "
    "the theorem's formula, not a guarantee.",
    "The loss is a ramp from 1 at a margin of 0 to 0 at a margin of √2. It is 1-Lipschitz, at most C2 = 1 and never "
    "below the error, so a bound of 1 or more says nothing. Its training value is from the sampled rows.",
    "B is each starting matrix's spectral norm, but at least 1, and D the Frobenius distance that it moved. The "
    "theorem requires D to be fixed before training, so a measured D gives an optimistic bound.",
    "C1 is the largest norm that an input can have, H the longest side of a matrix, and ε the best in (0, 1].",
    "The training rows are drawn independently. With δ = 0.025, the bound holds with a probability of 95%.",
)
_EPSILONS = np.logspace(-6, 0, 601)


class Bound(NamedTuple):
    log10: float
    epsilon: float

    @property
    def vacuous(self) -> bool:
        return self.log10 >= 0


def pac_bayes_bound(layers: pd.DataFrame, input_norm: float, rows: int, training_loss: float) -> Bound:
    """Return the bound at its best ε. `layers` is a `layer_table`, and `rows` the number of training images."""
    distances, longest = layers["distance"].to_numpy(), layers[["rows", "columns"]].to_numpy().max()
    log_norms = np.log(layers["start_spectral"].clip(lower=1).to_numpy() + distances)
    log_alpha = log_norms.sum() + logsumexp(-log_norms)
    factor = 36 * max(1.0, input_norm) ** 2 * longest * math.log(4 * len(layers) * longest) * np.square(distances).sum()
    log_divergence = (math.log(factor) if factor else -math.inf) + 2 * (log_alpha - np.log(_EPSILONS))
    log_root = (np.logaddexp(log_divergence, math.log(3 * math.log(rows / DELTA) + 8)) - math.log(rows)) / 2
    log_bounds = np.logaddexp(np.log(training_loss + _EPSILONS), log_root)
    return Bound(float(log_bounds.min() / math.log(10)), float(_EPSILONS[log_bounds.argmin()]))


def ramp_loss(task: Task, logits: Tensor, labels: Tensor) -> float:
    """Return the mean of a loss that falls linearly from 1 at a margin of 0 to 0 at a margin of √2."""
    return (1 - task.margins(logits, labels) / math.sqrt(2)).clamp(0, 1).mean().item()


def largest_input_norm(model: Classifier) -> float:
    """Return the largest norm that the first layer's input can have."""
    if isinstance(model, TextClassifier):
        return math.sqrt(model.net.embedding_width)
    return model.image_size * (model.mean.maximum(255 - model.mean) / model.std).norm().item()
