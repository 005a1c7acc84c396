"""The geometry of the features F and their masked copy K: SEFAR's Figures 2 and 4."""

import numpy as np
import pandas as pd
import torch
from sklearn.manifold import TSNE
from torch import Tensor

from raytune_reg.models.kernel_bounds import gram

_PERPLEXITY = 30


def eigenvalues(sparse: Tensor) -> pd.DataFrame:
    """Return the eigenvalues of KᵀK, the largest first. Those within rounding error of zero are set to zero."""
    values = torch.linalg.eigvalsh(gram(sparse)).flip(0)
    rounding = values[0] * len(values) * torch.finfo(values.dtype).eps
    return pd.DataFrame({"eigenvalue": values.where(values > rounding, 0).numpy()})


def tsne(features: Tensor, labels: list[str]) -> pd.DataFrame:
    """Return a two-dimensional t-SNE embedding of the features, with each point's label."""
    points = np.zeros((len(features), 2))
    if len(features) > 3 and features.std(0).any():  # t-SNE needs a few points that differ
        layout = TSNE(perplexity=min(_PERPLEXITY, (len(features) - 1) / 3), max_iter=500, random_state=0)
        points = layout.fit_transform(features.numpy())
    return pd.DataFrame({"label": labels, "x": points[:, 0], "y": points[:, 1]})
