"""Writes the report of an audit."""

from typing import Any

import pandas as pd

from raytune_reg.data.label_sets import parse_set
from raytune_reg.data.samples import Samples
from raytune_reg.reporting.audit_text import describe_audit
from raytune_reg.reporting.page import FILE, TEMPLATES, label_sections
from raytune_reg.runs.store import Store
from raytune_reg.runs.summary import Summary

_MAX_CHANGES = 15


def write_audit_report(store: Store, summary: Summary, samples: Samples, issues: pd.DataFrame) -> None:
    changes = issues[issues["flagged"]].value_counts(["given_label", "suggested_label"])
    page = TEMPLATES.get_template("audit.html.jinja").render(
        summary=summary,
        result=describe_audit(summary),
        **label_sections(samples, issues),
        classes=_flagged_by_class(issues, samples.multi_label),
        changes=list(changes.head(_MAX_CHANGES).items()),
    )
    store.write(FILE, page.encode())


def _flagged_by_class(issues: pd.DataFrame, multi_label: bool) -> list[dict[str, Any]]:
    """Count the samples that were given each class, and how many of them are flagged. The largest share is first."""
    if multi_label:
        issues = issues.assign(given_label=issues["given_label"].map(parse_set)).explode("given_label")
    counts = issues.groupby("given_label")["flagged"].agg(samples="size", flagged="sum", share="mean")
    return counts.sort_values("share", ascending=False, kind="stable").reset_index().to_dict("records")
