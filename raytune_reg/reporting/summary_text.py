"""A run's result in sentences, for the terminal and the report alike."""

from typing import Any

METRIC_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro F1",
    "auroc": "mean AUROC",
}
_NOISY = 0.03


def shown(score: float | None, metric: str) -> str:
    return "none" if score is None else f"{score:.4f}" if metric == "auroc" else f"{score:.1%}"


def describe_result(summary: dict[str, Any]) -> list[str]:
    metric, lines = summary["metric"], []
    name, test, val = METRIC_NAMES[metric], summary[f"test_{metric}"], summary[f"val_{metric}"]
    if test is not None:
        lines.append(f"Test {name}: {shown(test, metric)}")
    if val is not None:
        val, estimate, low, high = (shown(x, metric) for x in (val, summary["val_estimate"], *summary["val_interval"]))
        lines.append(
            f"Validation {name}: {val}. Corrected for being the best of many: "
            f"{estimate} (95% interval {low} to {high})."
        )
    if by_label := next(filter(None, (summary.get(f"{split}_label_auroc") for split in ("test", "val"))), None):
        ranked = sorted((area, label) for label, area in by_label.items() if area is not None)
        lines += [f"Lowest AUROCs: {', '.join(f'{label} {area:.3f}' for area, label in ranked[:5])}."] * bool(ranked)
    if (noise := (summary["label_noise"] or {}).get("val", 0)) > _NOISY:
        lines.append(
            f"About {noise:.0%} of the val labels look wrong, so that is agreement with noisy labels, not accuracy."
        )
    if summary["gain"] is not None:
        low, high = summary["gain_interval"]
        interval = f" (95% interval {100 * low:+.1f} to {100 * high:+.1f})" if low != high else ""
        lines.append(f"Gain over the default config, trial 0: {100 * summary['gain']:+.1f} points{interval}.")
    soup = summary["soup"]
    origin = f"trial {summary['best_trial']} at epoch {summary['best_epoch']}" if soup else "the probe's head"
    origin = f"the average of trials {', '.join(map(str, soup))}" if len(soup) > 1 else origin
    refit = ", trained on with the val split after it was scored there" * summary["trained_on_val"]
    return [*lines, f"The model is {origin}{refit}."]
