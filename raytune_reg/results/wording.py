"""A run's result in sentences, for the terminal and the report alike."""

from typing import Any

_NOISY = 0.03


def describe_result(summary: dict[str, Any]) -> list[str]:
    lines = []
    if summary["test_accuracy"] is not None:
        lines.append(f"Test accuracy: {summary['test_accuracy']:.1%}")
    if summary["val_accuracy"] is not None:
        low, high = summary["val_interval"]
        lines.append(
            f"Validation accuracy: {summary['val_accuracy']:.1%}. Corrected for being the best of many: "
            f"{summary['val_estimate']:.1%} (95% interval {low:.1%} to {high:.1%})."
        )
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
    refit = ", trained on with the val images after it was scored on them" * summary["trained_on_val"]
    return [*lines, f"The model is {origin}{refit}."]
