"""The result of an audit, as Python callers see it."""

from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class AuditResult:
    """The labels to re-check, and how many look wrong. `audit` returns one."""

    label_issues: pd.DataFrame
    """A row for each audited sample, with the likeliest wrong label first."""
    summary: dict[str, Any]
    """The content of summary.json."""
    folder: str | None = None
    """The path or the address of the audit's folder. An audit of arrays has none."""

    def __repr__(self) -> str:
        folder = f"folder={self.folder!r}, " if self.folder else ""
        return f"AuditResult({folder}samples={len(self.label_issues)}, flagged={self.summary['labels_flagged']})"
