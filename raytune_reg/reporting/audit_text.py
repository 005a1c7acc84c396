"""What an audit found, as figures for summary.json and as sentences."""

from raytune_reg.audit.findings import LabelAudit
from raytune_reg.runs.summary import Summary


def audit_figures(audit: LabelAudit) -> Summary:
    return {
        "noise_rate": round(audit.noise_rate, 4),
        "noise_interval": [round(end, 4) for end in audit.noise_interval],
        "labels_look_random": audit.labels_look_random,
    }


def describe_audit(summary: Summary) -> list[str]:
    return [f"About {summary['noise_rate']:.0%} of the labels look wrong."]
