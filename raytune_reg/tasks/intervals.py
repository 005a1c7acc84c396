"""95% intervals for a mean over images, some of which may belong to one group."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Z = NormalDist().inv_cdf(0.975)

Groups = NDArray[np.int64] | None


def wilson_interval(share: float, count: float) -> tuple[float, float]:
    """Return Wilson's interval, which stays sound at 100% and for a handful of images."""
    centre = (count * share + Z**2 / 2) / (count + Z**2)
    half = Z * math.sqrt(count * share * (1 - share) + Z**2 / 4) / (count + Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def design_effect(values: NDArray[np.floating], groups: Groups) -> float:
    """Return the factor by which the variance of the values' mean grows, because a group's values are alike."""
    if groups is None:
        return 1.0
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    deviations, if_all_alike = values - values.mean(), float(sizes @ sizes / len(values))
    if len(sizes) < 2 or deviations.var() < 1e-12:
        return if_all_alike
    totals = np.bincount(members, deviations)
    return float(np.clip(totals @ totals / (deviations @ deviations) * len(sizes) / (len(sizes) - 1), 1, if_all_alike))
