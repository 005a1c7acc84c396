"""Infers each image's true class from its label, and from scores that have not seen that label.

The model: the true class follows a softmax of the scores, and the given label follows the true class through
a transition matrix, so mistakes may favour some classes. Both are fitted to the given labels by EM.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from raytune_reg.audit.findings import LabelAudit

_ROUNDS, _ROUNDS_FOR_SLOPES = 80, 15
_CONFUSION = 0.04
"""About this much noise is also found in clean labels, where classes are hard to tell apart."""
_PRIOR_IMAGES = 3
"""Each cell of the transition matrix is drawn towards uniform flips with the weight of this many images."""
_ODDS_FACTOR, _FULL_FACTOR_RATE = 1.7, 0.15
"""The factor on the odds against a label, and the rate of noise from which it applies in full."""
_CELLS_PER_BLOCK = 4_000_000
_SHARE_ALWAYS_KEPT = 0.1


def infer_true_classes(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return each image's posterior and the transition matrix. Higher scores mean likelier classes, on any scale."""
    return _fit_in_blocks(scores, labels, None)[1:]


def infer_errors(scores: Tensor, labels: Tensor, transition: Tensor) -> LabelAudit:
    """Audit the labels under a transition matrix that has been fitted before."""
    from_image, posterior, transition = _fit_in_blocks(scores, labels, _shrink_low_noise(transition))
    # People's mistakes look plausible, so EM finds too few. Raising the odds does little harm if the noise is random.
    noisiness = min(1.0, (1 - transition.diag().mean().item()) / _FULL_FACTOR_RATE)
    odds = torch.full_like(posterior, _ODDS_FACTOR**noisiness).scatter_(1, labels[:, None], 1.0)
    posterior = F.normalize(posterior * odds, p=1)
    error_probabilities = (1 - posterior.gather(1, labels[:, None])[:, 0]).clamp(0, 1)
    alternatives = (posterior + 1e-9 * from_image).scatter(1, labels[:, None], -1.0).argmax(1)
    return LabelAudit(labels, posterior, error_probabilities, alternatives, transition)


def _shrink_low_noise(transition: Tensor) -> Tensor:
    """Shrink a low rate of noise towards none. A label that is plainly wrong stands out even so."""
    rate = 1 - transition.diag().mean()
    return torch.eye(len(transition)).lerp(transition, (rate**2 / (rate**2 + _CONFUSION**2)).clamp(min=0.1))


def _fit_in_blocks(scores: Tensor, labels: Tensor, known: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Return the class probabilities given the image alone, those given its label too, and the transition matrix.

    A `known` transition matrix is not fitted again.
    """
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    blocks = order.tensor_split(math.ceil(scores.numel() / _CELLS_PER_BLOCK))
    from_image, posterior = torch.empty_like(scores), torch.empty_like(scores)
    transition = scores.new_zeros(scores.shape[1], scores.shape[1])
    for rows in blocks:
        from_image[rows], posterior[rows], fitted = _fit(scores[rows], labels[rows], known)
        transition += fitted / len(blocks)
    return from_image, _keep_every_class(posterior, labels), transition


def _fit(scores: Tensor, labels: Tensor, known: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    classes = scores.shape[1]
    centred = scores - scores.mean(1, keepdim=True)
    ranks = scores.argsort(1, descending=True).argsort(1) + 1
    # The rank gives the softmax a heavier tail, or hard images of many classes would pass for wrong labels.
    inputs = torch.stack([centred / centred.std().clamp(min=1e-12), -ranks.float().log()], 2)
    slopes, transition = torch.tensor([1.0, 0.0]), 0.7 * torch.eye(classes) + 0.3 / classes if known is None else known
    likelihoods = transition[:, labels].T
    for _ in range(_ROUNDS if known is None else _ROUNDS_FOR_SLOPES):
        from_image = (inputs @ slopes).softmax(1)
        posterior = F.normalize(from_image * likelihoods + 1e-30, p=1, eps=1e-30)
        slopes += _newton_step(inputs, from_image, posterior)
        if known is None:
            counts = _transition_counts(posterior, labels)
            transition = F.normalize(counts, p=1)
            # Leave out each image's own count, or one rare confusion would be the evidence for itself.
            likelihoods = (counts[:, labels].T - posterior).clamp(min=0) / (counts.sum(1) - posterior)
    return from_image, posterior, transition


def _transition_counts(posterior: Tensor, labels: Tensor) -> Tensor:
    classes = posterior.shape[1]
    counts, same = torch.zeros(classes, classes).index_add_(1, labels, posterior.T), torch.eye(classes)
    rate = (1 - counts.trace() / len(labels)).clamp(1e-6, 1)
    return counts + _PRIOR_IMAGES * classes * ((1 - rate) * same + rate * (1 - same) / (classes - 1))


def _newton_step(inputs: Tensor, predicted: Tensor, targets: Tensor) -> Tensor:
    expected, flat = torch.einsum("nk,nkf->nf", predicted, inputs), inputs.flatten(0, 1)
    gradient = targets.flatten() @ flat - expected.sum(0)
    curvature = (flat * predicted.reshape(-1, 1)).T @ flat - expected.T @ expected
    return torch.linalg.solve(curvature + torch.eye(len(gradient)), gradient).clamp(-1, 1)


def _keep_every_class(posterior: Tensor, labels: Tensor) -> Tensor:
    """Trust the likeliest tenth of each class's labels outright, and at least one."""
    order = posterior.gather(1, labels[:, None])[:, 0].argsort(descending=True, stable=True)
    for members in order[labels[order].argsort(stable=True)].split(labels.bincount().tolist()):
        kept = members[: math.ceil(_SHARE_ALWAYS_KEPT * len(members))]
        posterior[kept] = F.one_hot(labels[kept], posterior.shape[1]).to(posterior)
    return posterior
