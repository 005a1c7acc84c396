"""Audits labels with a probe: a cheap model on frozen features, which scores each image without seeing its label."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from raytune_reg.audit import multi_label_noise
from raytune_reg.audit.findings import LabelAudit
from raytune_reg.audit.ridge import KernelRidge, best_ridge
from raytune_reg.audit.single_label_noise import NoiseFit, infer_true_classes
from raytune_reg.tasks.intervals import Groups, design_effect

_REFITS = 3
_FIRST_SCORES_SHARE = 0.25
"""A label leaks into its own later scores through its neighbours' posteriors, so the first scores keep a say."""
_ODDS_IF_CLEAN, _ODDS_IF_NOISY, _NOISY_RATE = 0.6, 1.7, 0.2
"""The factors on the odds against a label with no noise, and from this rate of noise on."""
_OVERLAP_MISTAKEN_FOR_NOISE = 0.35
_SHARE_ALWAYS_KEPT = 0.1
_MOST_SHARED_ERRORS = 4
_TRANSITION_PRIOR_IMAGES = 20
_MIN_IMAGES_TO_DISTINGUISH = 40
_CLEARLY_ABOVE_CHANCE = 0.6


def audit_labels(
    features: Sequence[Tensor],
    labels: Tensor,
    classes: int,
    groups: Tensor | None = None,
    confirmed: Tensor | None = None,
) -> LabelAudit:
    """Estimate which labels are wrong.

    `features` holds one or more [images, width] blocks, such as those of several depths, with the deepest last.
    `labels` holds class indices or, for multi-label data, a row of booleans for each image. Images with the same
    number in `groups` never vouch for each other. A label that is `confirmed` is certain.
    """
    groups = torch.arange(len(labels)) if groups is None else groups.unique(return_inverse=True)[1]
    confirmed = torch.zeros(len(labels), dtype=torch.bool) if confirmed is None else confirmed
    if labels.ndim > 1:
        targets = labels.float()
        _, penalty, ridge = best_ridge(features, targets, groups)
        with_label, without = ridge.class_scores(torch.cat([targets, 1 - targets], 1), penalty).chunk(2, 1)
        return multi_label_noise.infer_errors(with_label - without, labels, confirmed)

    # A class with one group has nothing left to judge its labels by, and its scores would be mere noise to the others.
    can_judge = ((groups * classes + labels).unique() % classes).bincount(minlength=classes) > 1
    if can_judge.all():
        return _conclude(*_fit_probe_and_noise(features, labels, groups, confirmed), labels)
    posterior, from_image = (F.one_hot(labels, classes).float() for _ in range(2))
    if can_judge.sum() < 2:
        return replace(_conclude(NoiseFit(posterior, from_image, 0.0), False, labels), noise_margin=1.0)
    rows = can_judge[labels]
    judged = [block[rows] for block in features], labels[rows].unique(return_inverse=True)[1], groups[rows]
    fit, is_random = _fit_probe_and_noise(*judged, confirmed[rows])
    cells = rows.nonzero(), can_judge.nonzero().T
    posterior[cells], from_image[cells] = fit.posterior, fit.from_image
    return _conclude(NoiseFit(posterior, from_image, fit.rate_variance), is_random, labels)


def _fit_probe_and_noise(
    features: Sequence[Tensor], labels: Tensor, groups: Tensor, confirmed: Tensor
) -> tuple[NoiseFit, bool]:
    """Fit the probe to the posterior and the noise to the probe, in turn. Also say if the labels look random."""
    targets = F.one_hot(labels).float()
    _, penalty, ridge = best_ridge(features, targets, groups)
    # Labels that a group shares tend to be wrong together, so they count as one.
    _, pair_of, repeats = (groups * targets.shape[1] + labels).unique(return_inverse=True, return_counts=True)
    weights = ~confirmed / repeats[pair_of].clamp(max=_MOST_SHARED_ERRORS)

    def infer(scores: Tensor) -> NoiseFit:
        fit = infer_true_classes(scores, labels, weights)
        return replace(fit, posterior=targets.where(confirmed[:, None], fit.posterior))

    fit = infer(first_scores := _unit_spread(ridge.class_scores(targets, penalty)))
    for _ in range(_REFITS):
        fit = infer(_unit_spread(ridge.class_scores(fit.posterior, penalty)).lerp(first_scores, _FIRST_SCORES_SHARE))
    return fit, not is_above_chance(first_scores.argmax(1), labels, groups.numpy())


def audit_by_model(logits: Tensor, labels: Tensor) -> LabelAudit:
    """Audit labels with a model that has not trained on them, in place of a probe."""
    if labels.ndim > 1:
        return multi_label_noise.infer_errors(logits, labels)
    fit = infer_true_classes(logits, labels, torch.ones(len(labels)))
    return _conclude(fit, not is_above_chance(logits.argmax(1), labels), labels)


def _conclude(fit: NoiseFit, is_random: bool, labels: Tensor) -> LabelAudit:
    margin = math.hypot(2 * math.sqrt(fit.rate_variance), 2 / len(labels))
    posterior = _keep_every_class(_adjust_odds(fit.posterior, labels, margin), labels)
    errors = (1 - posterior.gather(1, labels[:, None])[:, 0]).clamp(0, 1)
    alternatives = (posterior + 1e-9 * fit.from_image).scatter(1, labels[:, None], -1.0).argmax(1)
    overlap = fit.overlap / (1 - 1 / posterior.shape[1])  # 1 if the scores say nothing
    margin = math.hypot(margin, _OVERLAP_MISTAKEN_FOR_NOISE * overlap)
    transition = _transition(posterior, labels)
    return LabelAudit(labels, posterior, fit.from_image, errors, alternatives, transition, margin, is_random)


def is_above_chance(predictions: Tensor, labels: Tensor, groups: Groups = None) -> bool:
    """Whether predictions agree with the labels more than shuffled ones would, by a one-sided test at 5%."""
    classes = int(max(predictions.max(), labels.max())) + 1
    predicted, given = (each.bincount(minlength=classes).double() / len(each) for each in (predictions, labels))
    chance = float(predicted @ given)
    variance = max(0.0, chance + chance**2 - float(predicted * given @ (predicted + given))) / len(labels)
    right = (predictions == labels).double().numpy()
    return bool(right.mean() > chance + 1.645 * math.sqrt(variance * design_effect(right, groups)) + 1e-9)


def can_distinguish(one: Tensor, other: Tensor) -> bool:
    """Return whether a probe can tell two sets of features apart. If there are too few images to know, return True."""
    sides = torch.cat([torch.zeros(len(one)), torch.ones(len(other))])
    guesses = KernelRidge([torch.cat([one, other])]).leave_out(sides[:, None], penalty=1.0)[:, 0] > 0.5
    return len(sides) < _MIN_IMAGES_TO_DISTINGUISH or (guesses == sides).float().mean().item() > _CLEARLY_ABOVE_CHANCE


def _unit_spread(scores: Tensor) -> Tensor:
    return scores / (scores.std() + 1e-12)


def _adjust_odds(posterior: Tensor, labels: Tensor, margin: float) -> Tensor:
    """In clean data EM takes hard images for errors. In noisy data it finds too few, as people's look plausible.

    Data counts as clean only if it is so beyond the `margin` on its rate.
    """
    noisiness = min(1.0, (1 - posterior.gather(1, labels[:, None]).mean().item() + margin) / _NOISY_RATE)
    factor = _ODDS_IF_CLEAN ** (1 - noisiness) * _ODDS_IF_NOISY**noisiness
    odds = torch.full_like(posterior, factor).scatter_(1, labels[:, None], 1.0)
    return F.normalize(posterior * odds, p=1)


def _keep_every_class(posterior: Tensor, labels: Tensor) -> Tensor:
    """Trust the likeliest tenth of each class's labels outright, and at least one."""
    order = posterior.gather(1, labels[:, None])[:, 0].argsort(descending=True, stable=True)
    for members in order[labels[order].argsort(stable=True)].split(labels.bincount().tolist()):
        kept = members[: math.ceil(_SHARE_ALWAYS_KEPT * len(members))]
        posterior[kept] = F.one_hot(labels[kept], posterior.shape[1]).to(posterior)
    return posterior


def _transition(posterior: Tensor, labels: Tensor) -> Tensor:
    classes = posterior.shape[1]
    counts, same = torch.zeros(classes, classes).index_add_(1, labels, posterior.T), torch.eye(classes)
    rate = (1 - counts.trace() / len(labels)).clamp(1e-6, 1)
    return F.normalize(counts + _TRANSITION_PRIOR_IMAGES * ((1 - rate) * same + rate * (1 - same) / (classes - 1)), p=1)
