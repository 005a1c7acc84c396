"""What an audit found, as figures for summary.json and as sentences."""

from raytune_reg.audit.findings import LabelAudit
from raytune_reg.runs.summary import Summary

_UNCERTAIN_WIDTH = 0.12


def audit_figures(audit: LabelAudit | None) -> Summary:
    return {
        "noise_rate": audit and round(audit.noise_rate, 4),
        "noise_interval": audit and [round(end, 4) for end in audit.noise_interval],
        "labels_look_random": audit and audit.labels_look_random,
    }


def describe_audit(summary: Summary) -> list[str]:
    rate, (low, high) = summary["noise_rate"], summary["noise_interval"]
    if summary["labels_look_random"]:
        return [
            "The labels look random: this backbone predicts them no better than chance.",
            "They may be out of step with the files, or too few, or the backbone may not see what sets the classes "
            "apart. So the share of wrong labels is unknown, and the flags mean little.",
        ]
    if (low, high) == (0, 1):
        return ["The labels cannot be checked: that needs two classes with more than one image or group each."]
    if high - low > _UNCERTAIN_WIDTH:
        return [
            f"About {rate:.0%} of the labels look wrong, but that is uncertain: it may be {low:.0%} to {high:.0%}.",
            "With these features and this many labels, wrong labels are hard to tell from classes that overlap.",
        ]
    if rate < 0.01:
        return [f"Under 1% of the labels look wrong (at most about {max(high, 0.01):.0%})."]
    extent = f" ({low:.0%} to {high:.0%})" if high - low > 0.02 else ""
    return [f"About {rate:.0%} of the labels look wrong{extent}."]
