"""The verb that finds wrong labels without training."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raytune_reg.api.arguments import Data, Files, config_overrides
from raytune_reg.api.decorator import verb
from raytune_reg.config.loading import load_space
from raytune_reg.errors import UserError

if TYPE_CHECKING:
    from raytune_reg.runs.audit_result import AuditResult

_ARGUMENTS_FOR_DATA = "data", "corrections", "out", "model", "image_size", "time_budget", "overrides"


@verb
def audit(
    data: "Data | None" = None,
    *,
    features: Any = None,
    labels: Any = None,
    groups: Any = None,
    corrections: Files | None = None,
    out: str | Path | None = None,
    model: str | Path | None = None,
    image_size: int | None = None,
    time_budget: str | float | None = None,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> "AuditResult":
    """Find the labels that look wrong. This trains nothing, and starts no Ray.

    With `data`, it audits the train and val splits, and writes label_issues.csv, summary.json and report.html.
    With `features` and `labels`, it audits those arrays, and writes nothing.

    Parameters
    ----------
    features : array, tensor or DataFrame, optional
        Your own features, as [samples, width]. They should come from a model that was not trained on these labels.
    labels : array, Series or list, optional
        A class name or index for each row of `features`. For multi-label data, a list of classes for each row, or a
        matrix of 0 and 1 with a column for each class.
    groups : array, Series or list, optional
        An id for each row of `features`, such as its patient. Rows of one group do not vouch for each other's labels.
    out : str or Path, optional
        A new folder, or an s3:// or gs:// address. By default a new one in audits/.
    model : str or Path, optional
        The backbone: the name of a timm model, or an earlier run. By default the strongest that fits the time.
    time_budget : str or float, optional
        The time that the backbone is chosen for, in seconds or as in "90s". The default is "10m".
    {common parameters}

    Returns
    -------
    AuditResult
        `label_issues`, with the likeliest wrong label first, `summary` and `folder`.

    Examples
    --------
    >>> raytune_reg.audit("photos").label_issues.head()
    >>> raytune_reg.audit(features=embeddings, labels=names).label_issues.query("flagged")
    """
    started, arguments = time.time(), dict(locals())
    if features is not None or labels is not None or groups is not None:
        _check_arguments_for_arrays(arguments)
        from raytune_reg.pipeline.audit_arrays import audit_arrays

        return audit_arrays(features, labels, groups)
    if hasattr(data, "ndim") and not hasattr(data, "columns"):
        raise UserError("data: is an array. Pass your own features by name, as in audit(features=..., labels=...).")
    space = load_space({}, config_overrides(arguments))
    if space.dimensions:
        raise UserError(f"{space.searched_keys[0]}: is a distribution, but audit takes one value for each key.")
    from raytune_reg.pipeline.audit_command import run_audit
    from raytune_reg.reporting.terminal import Terminal

    terminal = Terminal(quiet)
    result = run_audit(space, out, started, terminal.describe, terminal.note)
    terminal.conclude_audit(result)
    return result


def _check_arguments_for_arrays(arguments: Mapping[str, Any]) -> None:
    if missing := [name for name in ("features", "labels") if arguments[name] is None]:
        raise UserError(f"{missing[0]}: is missing. An audit of your own arrays needs both features and labels.")
    if extra := [name for name in _ARGUMENTS_FOR_DATA if arguments[name] is not None]:
        raise UserError(
            f"{extra[0]}: cannot be combined with features and labels, whose audit reads and writes no files."
        )
