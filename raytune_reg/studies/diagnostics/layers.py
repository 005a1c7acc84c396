"""Each weight matrix: how far it has moved, how far it was allowed to, and its norms."""

import math

import pandas as pd
import torch
from torch import Tensor

from raytune_reg.methods.constraint import RadiusSettings
from raytune_reg.models.classifier import Classifier
from raytune_reg.models.stages import STAGE_NAMES, anchored_weights


@torch.no_grad()
def layer_table(start: Classifier, trained: Classifier, ball: RadiusSettings | None) -> pd.DataFrame:
    """A convolution counts as a matrix with a row for each filter. The new head starts from zero."""
    names = {weight: name for name, weight in start.net.named_parameters()}
    radii, rows = ball.radii() if ball else {}, []
    for weight, anchor, stage in anchored_weights(start):
        before, after = (w.flatten(1).double() for w in (anchor, trained.net.get_parameter(names[weight])))
        size = _mars(before) if ball and ball.norm == "mars" else before.norm().item()
        rows.append(
            {
                "layer": names[weight].removesuffix(".weight"),
                "stage": STAGE_NAMES[stage],
                "rows": len(after),
                "columns": after.shape[1],
                "distance": torch.dist(before, after).item(),
                "mars_distance": _mars(after - before),
                "radius": radii.get(STAGE_NAMES[stage], math.nan) * (size if ball and ball.relative and size else 1),
                "start_frobenius": before.norm().item(),
                "frobenius": after.norm().item(),
                "start_spectral": spectral_norm(before),
                "spectral": spectral_norm(after),
            }
        )
    return pd.DataFrame(rows)


def spectral_norm(matrix: Tensor) -> float:
    """Through the smaller Gram matrix, which is several times as fast as a singular value decomposition."""
    wide = matrix if len(matrix) < matrix.shape[1] else matrix.T
    return torch.linalg.eigvalsh(wide @ wide.T)[-1].clamp(min=0).sqrt().item()


def _mars(matrix: Tensor) -> float:
    return matrix.abs().sum(1).max().item()
