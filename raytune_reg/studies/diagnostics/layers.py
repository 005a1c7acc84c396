"""Measures each weight matrix: its distance from the start, its radius and its norms."""

import math

import pandas as pd
import torch
from torch import Tensor

from raytune_reg.methods.constraint import RadiusSettings
from raytune_reg.models.classifier import Classifier
from raytune_reg.models.stages import STAGE_NAMES, anchored_weights


@torch.no_grad()
def layer_table(start: Classifier, trained: Classifier, constraint: RadiusSettings | None) -> pd.DataFrame:
    """Return a table with a row for each weight matrix.

    A convolution counts as a matrix with a row for each filter. The head's distance is measured from zero.
    """
    names = {weight: name for name, weight in start.net.named_parameters()}
    radii, rows = constraint.radii() if constraint else {}, []
    for weight, anchor, stage in anchored_weights(start):
        before, after = (w.flatten(1).double() for w in (anchor, trained.net.get_parameter(names[weight])))
        size = _mars_norm(before) if constraint and constraint.norm == "mars" else before.norm().item()
        unit = size if constraint and constraint.relative and size else 1
        rows.append(
            {
                "layer": names[weight].removesuffix(".weight"),
                "stage": STAGE_NAMES[stage],
                "rows": len(after),
                "columns": after.shape[1],
                "distance": torch.dist(before, after).item(),
                "mars_distance": _mars_norm(after - before),
                "radius": radii.get(STAGE_NAMES[stage], math.nan) * unit,
                "start_frobenius": before.norm().item(),
                "frobenius": after.norm().item(),
                "start_spectral": spectral_norm(before),
                "spectral": spectral_norm(after),
            }
        )
    return pd.DataFrame(rows)


def spectral_norm(matrix: Tensor) -> float:
    """Return the largest singular value. Using the smaller Gram matrix is several times as fast as an SVD."""
    wide = matrix if len(matrix) < matrix.shape[1] else matrix.T
    return torch.linalg.eigvalsh(wide @ wide.T)[-1].clamp(min=0).sqrt().item()


def _mars_norm(matrix: Tensor) -> float:
    return matrix.abs().sum(1).max().item()
