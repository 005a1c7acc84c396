"""Infers each image's true class from its label, and from scores that have not seen that label.

The true class follows a softmax of the scores, and the given label follows the true class through a transition
matrix. The labels alone seldom say whether the softmax is soft or the labels are noisy. So no single fit is trusted:
several slopes and patterns of noise are each fitted by EM, and averaged by how well they predict left-out labels.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class _Pattern(NamedTuple):
    """A prior on the transition matrix. Each weight is a number of images, and a low one lets the classes differ."""

    rate_weight: float
    """Draws each class's rate of errors towards the overall rate."""
    destination_weight: float
    """Draws each class's errors towards an even spread over the other classes."""
    log_prior: float


_PATTERNS = torch.tensor(
    [
        _Pattern(1000, 1000, 0),  # uniform
        _Pattern(100, 10, -1),  # mostly towards similar classes, as people err
        _Pattern(100, 1, -1),  # pairwise
        _Pattern(8, 0.5, -2),  # one-way, in a few classes
    ]
)
_SLOPE_DEVIATIONS = torch.linspace(-3, 3, 9)
_SLOPE_SPREAD = 0.35
"""The prior's standard deviation on the log slope."""
_PRIOR_ERRORS, _PRIOR_IMAGES = 1.2, 5.2
_CLASS_SIZE_PRIOR = 5
_MOST_EVIDENCE = 400
"""Evidence counts as that of at most this many images. The model is too rough for more to settle anything."""
_CANDIDATES = 8
"""The classes that are followed for each image: its label, and those that score best."""
_EM_STEPS = 10
_IMAGES_PER_BLOCK = 20_000


@dataclass(frozen=True)
class NoiseFit:
    posterior: Tensor
    from_image: Tensor
    """[images, classes]: the probability of each true class with the label, and without it."""
    rate_variance: float
    """How uncertain the share of wrong labels is."""

    @property
    def overlap(self) -> float:
        """How often the scores alone are expected to point at a wrong class."""
        return 1 - self.from_image.amax(1).mean().item()


def infer_true_classes(scores: Tensor, labels: Tensor, weights: Tensor) -> NoiseFit:
    """Higher scores mean likelier classes, on any scale. `weights` says how much evidence each label is."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    posterior, from_image, variances = torch.empty_like(scores), torch.empty_like(scores), []
    for rows in order.tensor_split(math.ceil(len(labels) / _IMAGES_PER_BLOCK)):
        fit = _fit(scores[rows], labels[rows], weights[rows])
        posterior[rows], from_image[rows] = fit.posterior, fit.from_image
        variances.append(fit.rate_variance)
    return NoiseFit(posterior, from_image, max(variances))


def _fit(scores: Tensor, labels: Tensor, weights: Tensor) -> NoiseFit:
    logits = _expected_logits(scores)
    candidates = logits.scatter(1, labels[:, None], 1.0).topk(min(_CANDIDATES, scores.shape[1])).indices
    slopes = (_SLOPE_SPREAD * _SLOPE_DEVIATIONS).exp()
    from_image = torch.stack([(slope * logits).softmax(1).gather(1, candidates) for slope in slopes])
    fits = [_run_em(from_image, candidates, weights, scores.shape[1], _Pattern(*row)) for row in _PATTERNS.tolist()]
    posteriors, evidence = map(torch.stack, zip(*fits, strict=True))
    evidence *= (_MOST_EVIDENCE / weights.sum()).clamp(max=1).nan_to_num(1)
    shares = (evidence + _PATTERNS[:, 2:] - _SLOPE_DEVIATIONS**2 / 2).flatten().softmax(0).view_as(evidence)

    averaged = torch.einsum("ps,psnk->nk", shares, posteriors)
    class_sizes = candidates.flatten().bincount(averaged.flatten(), scores.shape[1])
    probabilities = (shares.sum(0) @ slopes * logits + (class_sizes + _CLASS_SIZE_PRIOR).log()).softmax(1)
    others = F.normalize(probabilities.scatter(1, candidates, 0), p=1) * (1 - averaged.sum(1, True)).clamp(min=0)
    rates, right = 1 - posteriors[..., 0].mean(2), averaged[:, 0].clamp(max=1)
    variance = (shares * (rates - (shares * rates).sum()) ** 2).sum() + (right * (1 - right)).mean() / len(labels)
    return NoiseFit(others.scatter(1, candidates, averaged), probabilities, variance.item())


def _expected_logits(scores: Tensor) -> Tensor:
    """Scale the scores to logits without looking at any label.

    Where classes form clusters, the best class leads the second by about as much for every image. So the steadier
    that lead is, the surer the scores are. The coefficients are from a regression on data with known true labels.
    """
    best, second = scores.topk(2).values.T
    lead, spread = (best - second).mean().clamp(min=1e-12), (best - second).std(correction=0).clamp(min=1e-12)
    slope = 0.74 * (lead / spread).clamp(0.8, 4) ** 2.2 * min(scores.shape[1], 100) ** 0.43
    return (scores - best[:, None]) / lead * slope


def _run_em(
    from_image: Tensor, candidates: Tensor, weights: Tensor, classes: int, pattern: _Pattern
) -> tuple[Tensor, Tensor]:
    """Return the posteriors over the candidates, and the log likelihood of the labels, for each slope.

    `from_image` is [slopes, images, candidates], and each image's first candidate is its label. Every count leaves
    the image itself out, or one rare confusion would be the evidence for itself.
    """
    weights, is_label = weights[:, None], torch.arange(candidates.shape[1]) == 0
    confusions = (candidates * classes + candidates[:, :1]).unique(return_inverse=True)[1]
    elsewhere, is_counted, total = (1 - from_image.sum(2, True)).clamp(min=0), weights > 0, weights.sum()

    def count(values: Tensor, cells: Tensor) -> Tensor:
        sums = torch.zeros(len(values), int(cells.max()) + 1)
        sums.index_add_(1, cells.flatten(), (values * weights).flatten(1))
        return (sums[:, cells] - values * is_counted).clamp(min=0)

    posterior = F.normalize(from_image * torch.where(is_label, 0.8, 0.2 / (classes - 1)), p=1, dim=2, eps=1e-30)
    for _ in range(_EM_STEPS):
        wrong = 1 - posterior[..., :1]
        overall = ((wrong * weights).sum(1, True) - wrong * is_counted + _PRIOR_ERRORS) / (total + _PRIOR_IMAGES - 1)
        overall = overall.clamp(1e-4, 1 - 1 / classes)
        members, errors = count(posterior, candidates), count(posterior * ~is_label, candidates)
        rate = ((errors + pattern.rate_weight * overall) / (members + pattern.rate_weight)).clamp(max=0.99)
        destination = count(posterior, confusions) + pattern.destination_weight / (classes - 1)
        destination /= errors + pattern.destination_weight
        prior = from_image * (members + _CLASS_SIZE_PRIOR) / (total / classes + _CLASS_SIZE_PRIOR)
        joint = prior * torch.where(is_label, 1 - rate, rate * destination)
        likelihood = joint.sum(2, True) + elsewhere * overall / (classes - 1) + 1e-30
        posterior = joint / likelihood
    return posterior, ((likelihood / (prior.sum(2, True) + elsewhere)).log() * weights).sum((1, 2))
