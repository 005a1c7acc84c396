"""Compares models on the same few val images, and corrects the winner's score for selection bias."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from raytune_reg.tasks.intervals import Groups, Z, design_effect, wilson_interval
from raytune_reg.tasks.val_scores import ValScores

_RESAMPLES = 300
_MAX_RIVALS = 500


def lead(scores: ValScores, rival: ValScores) -> float:
    """Return the lead in standard errors of the paired difference, in which each image's difficulty cancels."""
    differences = scores.soft - rival.soft
    return float(differences.mean() / max(_standard_error(differences), 1e-12))


def choose(candidates: Sequence[ValScores]) -> int:
    """Return the index of the first candidate, unless another leads it by more than one standard error."""
    clear = [index for index, scores in enumerate(candidates) if lead(scores, candidates[0]) > 1]
    return max(clear, key=lambda index: candidates[index].soft.mean(), default=0)


def selection_bias(winner: ValScores, rivals: Sequence[ValScores]) -> float:
    """Return how much being the best of several candidates has added to the winner's score.

    Each bootstrap sample picks its own best candidate, which is then scored on the images that it left out.
    """
    rng, count = np.random.default_rng(0), len(winner)
    candidates = [winner, *rivals[:: len(rivals) // _MAX_RIVALS + 1]]
    right = np.array([each.exact for each in candidates], np.float32)
    merits = np.array([each.merits for each in candidates], np.float32)
    draws = rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES).astype(np.float32)
    jitter = 1e-3 if winner.metric == "accuracy" else 0  # accuracies often tie
    ties_broken = draws @ merits.T + rng.random((_RESAMPLES, len(right))) * jitter
    left_out, best = draws == 0, right[merits.sum(1).argmax()]
    return max(0.0, float(((best - right[ties_broken.argmax(1)]) * left_out).sum() / max(1, left_out.sum())))


def corrected_score(
    winner: ValScores, rivals: Sequence[ValScores], groups: Groups = None
) -> tuple[float, float, float]:
    """Return the score less its selection bias, and its 95% interval."""
    mean, count = float(winner.exact.mean()), len(winner)
    score = float(np.clip(mean - selection_bias(winner, rivals), 0, 1))
    # Another metric counts as an accuracy on as many images as would make it as uncertain.
    if winner.metric != "accuracy" and (variance := winner.exact.var()) > 1e-12:
        count = max(1, round(count * mean * (1 - mean) / variance))
    return score, *wilson_interval(score, count / design_effect(winner.exact, groups))


def corrected_gain(
    ours: Sequence[ValScores], theirs: Sequence[ValScores], groups: Groups = None
) -> tuple[float, float, float]:
    """Return the gain of one chosen model over another, and its 95% interval.

    Each sequence holds a chosen model and then its rivals. Our model was chosen from more candidates, so the gain is
    reduced by the amount by which its selection bias exceeds theirs.
    """
    our_bias, their_bias = (selection_bias(side[0], side[1:]) for side in (ours, theirs))
    gain, low, high = paired_gain(ours[0], theirs[0], groups)
    bias = float(np.clip(our_bias - their_bias, 0, max(0.0, gain)))
    return gain - bias, low - bias, high - bias


def paired_gain(scores: ValScores, reference: ValScores, groups: Groups = None) -> tuple[float, float, float]:
    """Return the mean difference in the metric, and its 95% interval."""
    differences = scores.exact - reference.exact
    half = Z * _standard_error(differences) * math.sqrt(design_effect(differences, groups))
    return (mean := float(differences.mean())), mean - half, mean + half


def _standard_error(values: NDArray[np.float64]) -> float:
    return float(values.std() / math.sqrt(max(1, len(values) - 1)))
