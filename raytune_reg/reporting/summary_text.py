"""A run's result in sentences, for the terminal and the report alike."""

from collections.abc import Iterator

from raytune_reg.runs.events import OUT_OF_TIME
from raytune_reg.runs.summary import Summary

METRIC_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro F1",
    "auroc": "mean AUROC",
}
_NOTABLE_NOISE_RATE = 0.03


def shown(score: float | None, metric: str) -> str:
    if score is None:
        return "none"
    return f"{score:.4f}" if metric == "auroc" else f"{score:.1%}"


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def describe_result(summary: Summary) -> list[str]:
    return [*_scores(summary), *_comparison_with_default(summary), *_origin(summary)]


def describe_halt(summary: Summary) -> str | None:
    """Return a warning if the run stopped before its model was ready, or was interrupted."""
    if not summary["halted"] or (summary["halted"] == OUT_OF_TIME and summary["best_trial_status"] == "complete"):
        return None
    return f"Stopped early ({summary['halted']}); this is the best model so far."


def _scores(summary: Summary) -> Iterator[str]:
    metric = summary["metric"]
    name, test, val = METRIC_NAMES[metric], summary[f"test_{metric}"], summary[f"val_{metric}"]
    if test is not None:
        yield f"Test {name}: {shown(test, metric)}"
    if val is not None:
        val, estimate, low, high = (shown(x, metric) for x in (val, summary["val_estimate"], *summary["val_interval"]))
        correction = ""
        if estimate != val:
            correction = f". Corrected for the choice of {'trial and epoch' if summary['trials'] > 1 else 'epoch'}: "
            correction += estimate
        yield f"Validation {name}: {val}{correction} (95% interval {low} to {high})."
    by_label = summary.get("test_label_auroc") or summary.get("val_label_auroc") or {}
    if ranked := sorted((area, label) for label, area in by_label.items() if area is not None):
        yield f"Lowest AUROCs: {', '.join(f'{label} {area:.3f}' for area, label in ranked[:5])}."
    if (noise := (summary["label_noise"] or {}).get("val", 0)) > _NOTABLE_NOISE_RATE:
        yield f"About {noise:.0%} of the val labels look wrong, so that is agreement with noisy labels, not accuracy."


def _comparison_with_default(summary: Summary) -> Iterator[str]:
    if summary["gain"] is None:
        return
    if summary["soup"] == [0]:
        yield f"The default config won: no other of the {summary['trials']} trials scored clearly higher."
        return
    if summary["winning_settings"]:
        yield f"Winning settings: {', '.join(summary['winning_settings'])}."
    against = {"gain": "on the val labels", "posterior_gain": "on the val images' likely true labels"}
    for key in (key for key in against if summary[key] is not None):
        gain, low, high = (100 * x for x in (summary[key], *summary[f"{key}_interval"]))
        verdict = "beyond noise" if low > 0 or high < 0 else "within noise"
        interval = f" (95% interval {low:+.1f} to {high:+.1f})" if low != high else ""
        yield f"Gain over the default config {against[key]}: {gain:+.1f} points{interval}, which is {verdict}."
    if (epochs := summary["default_cut_at_epoch"]) is not None:
        yield f"The default config had time for only {counted(epochs, 'epoch')}, so the gain may be overstated."


def _origin(summary: Summary) -> Iterator[str]:
    soup, origin = summary["soup"], f"trial {summary['best_trial']} at epoch {summary['best_epoch']}"
    if not soup:
        origin = "the probe's head"
    elif len(soup) > 1:
        origin = f"the average of trials {', '.join(map(str, soup))}"
    elif summary["best_trial_status"] == "partial":
        origin = f"trial {summary['best_trial']}, partway through its first epoch"
    if summary["trained_on_val"]:
        origin += ", trained on with the val split after it was scored there"
    yield f"The model is {origin}."
    if summary["best_trial_status"] == "diverged":
        yield "Training diverged in a later epoch. Try a lower train.lr."
