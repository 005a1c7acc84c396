"""The noise model and the accuracy estimate, on handwritten digits and on made-up clusters."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits

from raytune_reg.audit.accuracy import estimate_accuracy, labels_look_wrong
from raytune_reg.audit.labels import audit_labels
from raytune_reg.audit.ridge import KernelRidge
from raytune_reg.reporting.audit_text import audit_figures, describe_audit
from raytune_reg.tasks import val_statistics
from raytune_reg.tasks.val_scores import ValScores

PIXELS, DIGITS = map(torch.tensor, load_digits(return_X_y=True))


def digits(sizes, seed=0):
    """Return that many images of each of the first few digits."""
    rng = np.random.default_rng(seed)
    rows = np.concatenate([rng.permutation(np.flatnonzero(digit == DIGITS))[:n] for digit, n in enumerate(sizes)])
    return PIXELS[rows].float(), DIGITS[rows]


def clusters(count, classes, blur, seed=0):
    generator, true = torch.Generator().manual_seed(seed), torch.arange(count) % classes
    centres = torch.randn(classes, 48, generator=torch.Generator().manual_seed(0))
    return centres[true] + blur * torch.randn(count, 48, generator=generator), true


def spoil(true, rate, pairwise=False, seed=0):
    rng, classes = np.random.default_rng(seed), int(true.max()) + 1
    moved = rng.permutation(len(true)) < round(rate * len(true))
    return (true + torch.tensor(moved * (1 if pairwise else rng.integers(1, classes, len(true))))) % classes


def f1(audit, true):
    wrong = audit.labels != true
    return float(2 * (audit.suspects & wrong).sum() / (audit.suspects.sum() + wrong.sum()))


@pytest.mark.parametrize(("classes", "images", "rate"), [(2, 30, 0.3), (3, 30, 0.3), (2, 10, 0.2), (10, 30, 0.05)])
def test_small_noisy_sets_are_not_called_clean(classes, images, rate):
    scores = []
    for seed in range(4):
        features, true = digits([images] * classes, seed)
        scores.append(f1(audit_labels([features], spoil(true, rate, seed=seed), classes), true))
    assert (min(scores) > 0.5, np.mean(scores) > 0.8) == (True, True), scores


@pytest.mark.parametrize("pairwise", [False, True])
def test_a_hundred_classes_of_ten_images(pairwise):
    features, true = clusters(1000, 100, 0.8)
    assert f1(audit_labels([features], spoil(true, 0.2, pairwise), 100), true) > 0.85


def test_one_way_noise_is_found():
    features, true = digits([100] * 5)
    given = torch.cat([torch.ones(30, dtype=torch.long), true[30:]])
    assert f1(audit_labels([features], given, 5), true) > 0.9


def test_a_small_class_beside_large_ones_keeps_its_labels_and_loses_its_intruders():
    features, true = digits([170, 170, 12])
    assert not audit_labels([features], true, 3).suspects[-12:].any()
    assert f1(audit_labels([features], spoil(true, 0.08), 3), true) > 0.85


def test_copies_do_not_vouch_for_each_other():
    features, true = digits([30] * 5)
    given, twice = spoil(true, 0.3), torch.arange(150).repeat(2)
    assert f1(audit_labels([features[twice]], given[twice], 5, groups=twice), true[twice]) > 0.9


def test_leaving_a_group_out_equals_a_fit_without_it():
    features, true = digits([20, 20])
    groups = torch.tensor([7, 7, 7, 3, 3, *range(10, 45)])
    ridge, targets = KernelRidge([features], groups), F.one_hot(true).double()
    inputs = torch.cat([ridge.rotated, torch.ones(40, 1)], 1).double()
    for out in groups == 7, groups == 3, groups == 10:
        gram = inputs[~out].T @ inputs[~out] + torch.diag(torch.tensor([0.3] * 40 + [0]))
        expected = inputs[out] @ torch.linalg.solve(gram, inputs[~out].T @ targets[~out])
        torch.testing.assert_close(ridge.leave_out(targets.float(), 0.3)[out], expected.float(), atol=1e-3, rtol=0)


def test_a_class_that_is_one_group_cannot_be_judged():
    features, true = digits([20, 20, 20])
    groups = torch.where(true == 2, -1, torch.arange(60))
    assert not audit_labels([features], true, 3, groups).error_probabilities[true == 2].any()


def test_a_confirmed_label_is_certain():
    features, true = digits([30] * 3)
    given = spoil(true, 0.2)
    confirmed = torch.arange(90) == (given != true).nonzero()[0]
    assert audit_labels([features], given, 3).suspects[confirmed]
    audit = audit_labels([features], given, 3, confirmed=confirmed)
    assert torch.equal(audit.posterior[confirmed], F.one_hot(given[confirmed], 3).float())


def test_random_labels_are_called_random_and_overlap_is_called_uncertain():
    def words(features, labels):
        return describe_audit(audit_figures(audit_labels([features], labels, 3)))[0]

    features, true = clusters(210, 3, 1.0)
    assert "look random" in words(features, spoil(true, 2 / 3))
    assert "Under 1%" in words(features, true)
    assert "uncertain" in words(clusters(210, 3, 5.0)[0], spoil(true, 0.15))


@pytest.mark.parametrize("seed", range(12))
def test_any_input_gives_probabilities(seed):
    generator = torch.Generator().manual_seed(seed)
    count, classes = (2, 5, 40)[seed % 3], (2, 7)[seed % 2]
    features = torch.randn(count, 1 + seed, generator=generator) * (seed % 4 > 0)
    labels, groups = (torch.randint(high, (count,), generator=generator) for high in (classes, 1 + seed))
    audit = audit_labels([features], labels, classes, groups, torch.rand(count, generator=generator) < seed / 8)
    torch.testing.assert_close(audit.posterior.sum(1), torch.ones(count))
    value, (low, high), _ = estimate_accuracy(torch.randn(1 + count // 3, classes, generator=generator), audit)
    assert 0 <= low <= value <= high <= 1
    assert 0 <= audit.noise_interval[0] <= audit.noise_rate <= audit.noise_interval[1] <= 1


def model_logits(true, strength, seed):
    noise = torch.randn(len(true), int(true.max()) + 1, generator=torch.Generator().manual_seed(100 + seed))
    return strength * F.one_hot(true) + noise


@pytest.mark.parametrize(("blur", "strength"), [(1.0, 2.0), (1.0, 3.5), (2.5, 3.5)], ids=["weak", "good", "weak judge"])
def test_the_estimate_is_of_accuracy_on_true_labels(blur, strength):
    many = torch.arange(20_000) % 5
    accuracy, errors, covered = (model_logits(many, strength, 99).argmax(1) == many).double().mean(), [], 0
    for seed in range(5):
        features, true = clusters(450, 5, blur, seed)
        audit = audit_labels([features], spoil(true, 0.35, seed=seed), 5)
        value, (low, high), _ = estimate_accuracy(model_logits(true[300:], strength, seed), audit)
        errors.append(abs(value - accuracy))
        covered += bool(low <= accuracy <= high and high - low < 0.2)
    assert (np.mean(errors) < 0.04, covered >= 4) == (True, True), errors


def test_one_patients_images_count_as_one():
    features, true = clusters(300, 3, 1.0)
    patients = np.arange(100) // 10
    logits = F.one_hot(torch.where(torch.tensor(patients < 2), (true[200:] + 1) % 3, true[200:])).float()
    audit, right = audit_labels([features], true, 3), (patients >= 2).astype(float)
    for interval in (
        lambda groups: estimate_accuracy(logits, audit, groups).interval,
        lambda groups: val_statistics.corrected_score(ValScores("accuracy", right, right), [], groups)[1:],
    ):
        assert np.ptp(interval(patients)) > 2.5 * np.ptp(interval(None))


@pytest.mark.parametrize(("strength", "rate"), [(0.5, 0), (3.0, 0), (3.0, 0.3)])
def test_only_a_noisy_test_split_is_called_noisy(strength, rate):
    features, true = clusters(450, 5, 1.0)
    estimate = estimate_accuracy(model_logits(true[300:], strength, 0), audit_labels([features], spoil(true, 0.2), 5))
    assert labels_look_wrong(model_logits(true, strength, 1), spoil(true, rate), estimate) == (rate > 0)


@pytest.mark.parametrize("strays", [1, 2, 3])
def test_a_stray_class_does_not_make_the_others_look_wrong(strays):
    flags = 0
    for seed in range(4):
        features, true = digits([40] * 4 + [strays], seed)
        flags += audit_labels([features], true, 6).suspects[:160].sum()
    assert flags <= 8


def test_a_few_large_groups_do_not_make_labels_look_random():
    features, true = clusters(300, 2, 1.0)
    assert not audit_labels([features], spoil(true, 0.25), 2, torch.arange(300) // 100).labels_look_random


def test_labels_that_cannot_be_judged_are_not_called_clean():
    features, true = clusters(60, 3, 1.0)
    assert "cannot be checked" in describe_audit(audit_figures(audit_labels([features], true, 3, groups=true)))[0]


@pytest.mark.parametrize("missing", [0.2, 0.4])
def test_missing_labels_of_multi_label_data_do_not_count_against_a_model(missing):
    generator = torch.Generator().manual_seed(0)
    true = torch.rand(600, 5, generator=generator) < 0.4
    features = true.float() @ torch.randn(5, 48, generator=generator) + 0.3 * torch.randn(600, 48, generator=generator)
    audit = audit_labels([features], true & (torch.rand(600, 5, generator=generator) > missing), 5)
    assert estimate_accuracy(true[400:].float() - 0.5, audit).value > 0.9
