"""Comparing models on the same few, noisy val images, and what the winner's score is then worth."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from raytune_reg.tasks.val_scores import Scores, exact, soft

_Z = NormalDist().inv_cdf(0.975)
_RESAMPLES = 300
_MOST_RIVALS = 500


def lead(scores: Scores, rival: Scores) -> float:
    """In standard errors of the paired difference, in which the images' difficulty and wrong labels cancel."""
    differences = soft(scores) - soft(rival)
    return float(differences.mean() / max(_standard_error(differences), 1e-12))


def choose(candidates: Sequence[Scores]) -> int:
    """They come simplest first. That one stays unless another leads it by more than the noise."""
    clear = [index for index, scores in enumerate(candidates) if lead(scores, candidates[0]) > 1]
    return max(clear, key=lambda index: candidates[index].mean(), default=0)


def corrected_score(winner: Scores, rivals: Sequence[Scores]) -> tuple[float, float, float]:
    """The score less what being the best of many adds to it, and that figure's 95% interval.

    Each bootstrap sample picks its own best candidate, which is then scored on the images that it left out.
    """
    rng, count = np.random.default_rng(0), len(winner)
    right = exact(np.stack([winner, *rivals[:: len(rivals) // _MOST_RIVALS + 1]])).astype(np.float32)
    draws = rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES).astype(np.float32)
    is_accuracy = winner.dtype == np.uint8
    ties_broken = draws @ right.T + rng.random((_RESAMPLES, len(right))) / 2 * is_accuracy
    left_out, best = draws == 0, right[right.sum(1).argmax()]
    optimism = ((best - right[ties_broken.argmax(1)]) * left_out).sum() / max(1, left_out.sum())
    score = float(np.clip(right[0].mean(dtype=float) - max(0.0, optimism), 0, 1))
    # Wilson's interval, which stays sound at 100% and for a handful of images. Another metric counts as an
    # accuracy on as many images as would make it as uncertain.
    if not is_accuracy and (variance := right[0].var(dtype=float)) > 1e-12:
        count = max(1, round(count * right[0].mean(dtype=float) * (1 - right[0].mean(dtype=float)) / variance))
    centre = (count * score + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(count * score * (1 - score) + _Z**2 / 4) / (count + _Z**2)
    return score, max(0.0, centre - half), min(1.0, centre + half)


def paired_gain(scores: Scores, reference: Scores) -> tuple[float, float, float]:
    """With its 95% interval."""
    differences = exact(scores) - exact(reference)
    mean, half = float(differences.mean()), _Z * _standard_error(differences)
    return mean, mean - half, mean + half


def _standard_error(values: NDArray[np.float64]) -> float:
    return float(values.std() / math.sqrt(max(1, len(values) - 1)))
