import numpy as np
import pytest
import torch
from sklearn import metrics as reference
from support import events, tiny

import raytune_reg
from raytune_reg.tasks import metrics, task_for, val_scores, val_statistics


def measure(metric, logits, labels):
    return metrics.measure(task_for(multi_label=labels.ndim > 1), metric, logits, labels)


def validation(logits, labels, metric):
    return val_scores.validate(task_for(multi_label=labels.ndim > 1), metric, logits, labels)


def outputs(seed, count=60, *, multi_label=False):
    """Unequal classes, and logits with ties."""
    generator = torch.Generator().manual_seed(seed)
    shares = torch.tensor([0.5, 0.25, 0.15, 0.1])
    labels = torch.multinomial(shares, count, True, generator=generator).index_put((torch.arange(4),), torch.arange(4))
    flags = torch.nn.functional.one_hot(labels).bool()
    flags |= (torch.rand(count, 4, generator=generator) < shares / 2) & multi_label
    logits = 1.5 * flags - 0.7 + torch.randn(count, 4, generator=generator)
    return (logits.round(decimals=1), flags) if multi_label else (logits.double(), labels)


@pytest.mark.parametrize("seed", range(5))
def test_each_metric_is_scikit_learns(seed):
    logits, labels = outputs(seed)
    expected = {
        "accuracy": reference.accuracy_score(labels, logits.argmax(1)),
        "balanced_accuracy": reference.balanced_accuracy_score(labels, logits.argmax(1)),
        "macro_f1": reference.f1_score(labels, logits.argmax(1), average="macro"),
        "auroc": reference.roc_auc_score(labels, logits.softmax(1), multi_class="ovr"),
    }
    assert {name: measure(name, logits, labels).value for name in expected} == pytest.approx(expected)
    logits, flags = outputs(seed, multi_label=True)
    expected = {
        "accuracy": reference.accuracy_score(flags, logits > 0),
        "macro_f1": reference.f1_score(flags, logits > 0, average="macro"),
        "auroc": reference.roc_auc_score(flags, logits),
    }
    assert {name: measure(name, logits, flags).value for name in expected} == pytest.approx(expected)


def test_a_label_that_all_or_none_have_is_left_out_of_the_mean_auroc():
    logits, flags = outputs(0, multi_label=True)
    flags[:, 0], flags[:, 1] = True, False
    assert measure("auroc", logits, flags).value == pytest.approx(reference.roc_auc_score(flags[:, 2:], logits[:, 2:]))
    assert measure("auroc", logits, flags).by_class[:2] == [None, None]
    assert validation(logits[:, :2], flags[:, :2], "auroc").scores.exact.tolist() == [0.5] * 60


@pytest.mark.parametrize("metric", ["balanced_accuracy", "macro_f1", "auroc"])
def test_pseudo_values_average_to_the_metric_and_its_interval_covers_the_truth(metric):
    truth, covered, widths, found = measure(metric, *outputs(0, 100_000)).value, 0, [], []
    for seed in range(1, 101):
        val = validation(*outputs(seed, 200), metric)
        estimate, low, high = val_statistics.corrected_score(val.scores, [])
        assert estimate == pytest.approx(val.scalars[f"val/{metric}"], abs=1e-6)
        covered, widths, found = covered + (low < truth < high), [*widths, high - low], [*found, estimate]
    assert covered >= 88
    assert np.mean(widths) == pytest.approx(2 * 1.96 * np.std(found), rel=0.2)


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "macro_f1", "auroc"])
@pytest.mark.parametrize("multi_label", [False, True])
def test_pseudo_values_are_the_jackknifes(metric, multi_label):
    logits, labels = outputs(1, 12, multi_label=multi_label)  # with classes of one image
    rests = (torch.arange(12) != image for image in range(12))
    without, found = (
        np.array([measure(metric, logits[r], labels[r]).value for r in rests]),
        measure(metric, logits, labels),
    )
    values = metrics.pseudo_values(task_for(multi_label=multi_label), metric, logits, labels)
    np.testing.assert_allclose(values, found.value + 11 * (without.mean() - without), atol=1e-12)


def test_one_val_image_of_each_class_is_no_certainty():
    labels, guesses = torch.arange(50), torch.eye(50)
    one, other = guesses[labels.where(labels < 30, 0)], guesses[labels.where(labels >= 19, 49)]  # 30 and 31 right
    for metric in "balanced_accuracy", "macro_f1":
        assert val_statistics.choose([validation(logits, labels, metric).scores for logits in (one, other)]) == 0


@pytest.mark.parametrize("metric", ["balanced_accuracy", "macro_f1", "auroc"])
def test_a_search_picks_by_its_metric(data, tmp_path, metric):
    tree = tiny(data, {"linear_probe": {}}, {"trials": 4}, lr={"loguniform": [1e-3, 1]}, epochs=4, metric=metric)
    result = raytune_reg.tune(tree, out=tmp_path, quiet=True)
    best = max(event["metrics"][f"val/{metric}"] for event in events(tmp_path, "epoch_done"))
    assert result.val_score == pytest.approx(best) == result.trials[f"val_{metric}"].max()
    for split, score in ("val", result.val_score), ("test", result.test_score):
        assert getattr(raytune_reg.evaluate(result, data, split=split), metric) == pytest.approx(score)
    assert result.best_config["train"]["metric"] == metric
