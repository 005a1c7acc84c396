"""Audits a caller's own features and labels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from raytune_reg.audit.labels import audit_labels
from raytune_reg.data import duplicates
from raytune_reg.data.label_sets import Labels
from raytune_reg.data.samples import MAX_CLASSES
from raytune_reg.errors import UserError, first_line
from raytune_reg.reporting.audit_text import audit_figures
from raytune_reg.reporting.label_issues import rank_labels
from raytune_reg.runs.audit_result import AuditResult

_COLLECTIONS = list, tuple, set, frozenset


def audit_arrays(features: Any, labels: Any, groups: Any) -> AuditResult:
    """Check the arrays, whose rows correspond by position, and audit them."""
    matrix = _checked_features(features)
    encoded, classes = _encoded_labels(labels, len(matrix))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(f"labels: an audit needs 2 to {MAX_CLASSES:,} classes; found {len(classes):,}.")
    if encoded.ndim == 1 and len(classes) == len(encoded):
        raise UserError("labels: every row has a label of its own. They should be classes, not ids or measurements.")
    # Equal rows are copies of one sample, which must not vouch for each other either.
    keys = [[row.tobytes() for row in matrix]] + ([] if groups is None else [_group_ids(groups, len(matrix))])
    joined = torch.from_numpy(duplicates.components(len(matrix), list(map(duplicates.equal_pairs, keys))))
    audit = audit_labels([torch.from_numpy(matrix)], torch.from_numpy(encoded), len(classes), joined)
    issues = rank_labels(audit, _decoder(classes)).rename_axis("row")
    summary = {"samples": len(issues), "labels_flagged": int(issues["flagged"].sum()), **audit_figures(audit)}
    return AuditResult(issues, summary)


def _checked_features(features: Any) -> NDArray[np.float32]:
    if isinstance(features, Tensor):
        features = features.detach().float().cpu().numpy()
    if isinstance(features, pd.Series):  # a column that holds a vector in each cell
        features = features.tolist()
    if hasattr(features, "toarray"):
        raise UserError("features: is a sparse matrix. Pass a dense one, such as features.toarray().")
    try:
        with np.errstate(over="ignore"):
            matrix = np.array(features, np.float32, order="C")
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"features: should be a matrix of numbers: {first_line(error)}") from None
    if matrix.ndim != 2 or not matrix.size:
        raise UserError(f"features: should have the shape [samples, width], not {list(matrix.shape)}.")
    if len(bad := np.flatnonzero(~np.isfinite(matrix).all(1))):
        raise UserError(f"features: row {bad[0]} holds NaN or infinity. Rows like it: {len(bad):,}.")
    if (matrix == matrix[0]).all():
        raise UserError("features: all rows are equal, so they say nothing about the labels.")
    return matrix


def _encoded_labels(labels: Any, count: int) -> tuple[Labels, NDArray[Any]]:
    """Return the labels, as class indices or as rows of booleans for multi-label data, and the classes."""
    rows = [list(row) if isinstance(row, _COLLECTIONS) else [row] for row in _rows(labels, "labels", count)]
    cells = pd.Series([cell for row in rows for cell in row], dtype=object)
    owners, widths = np.repeat(np.arange(count), list(map(len, rows))), set(map(len, rows))
    if cells.isna().any():
        raise UserError(f"labels: row {owners[cells.isna()][0]} has a missing value. Leave unlabelled rows out.")
    if len(widths) == 1 and (width := min(widths)) > 1 and all(np.isscalar(c) and c in (0, 1) for c in cells):
        flags = cells.to_numpy(bool).reshape(count, width)
        classes = np.array(labels.columns if isinstance(labels, pd.DataFrame) else range(width), object)
    elif widths != {1} and any(isinstance(cell, float) and not cell.is_integer() for cell in cells):
        raise UserError("labels: a matrix should hold only 0 and 1. For probabilities, pass labels.argmax(1).")
    else:
        try:
            codes, found = pd.factorize(cells, sort=True)
        except TypeError:
            raise UserError("labels: should hold a class name or index for each row, or a list of them.") from None
        if widths == {1}:
            return codes.astype(np.int64), np.array(found, object)
        flags, classes = np.zeros((count, len(found)), bool), np.array(found, object)
        flags[owners, codes] = True
    return (flags.argmax(1) if (flags.sum(1) == 1).all() else flags), classes


def _decoder(classes: NDArray[Any]) -> Callable[[Labels], list[Any]]:
    return lambda labels: [classes[row].tolist() for row in labels] if labels.ndim > 1 else classes[labels].tolist()


def _group_ids(groups: Any, count: int) -> list[Any]:
    """Return each row's group. A row with a missing value is in none."""
    ids = _rows(groups, "groups", count)
    if not all(map(pd.api.types.is_scalar, ids)):
        raise UserError("groups: should hold one name or number for each row.")
    return [None if pd.isna(each) else each for each in ids]


def _rows(values: Any, name: str, count: int) -> list[Any]:
    if isinstance(values, pd.DataFrame):
        values = values.to_numpy()
    rows = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(rows, list | tuple | range):
        raise UserError(
            f"{name}: should be a list or an array with an entry for each row, not {type(values).__name__}."
        )
    if len(rows) != count:
        raise UserError(f"{name}: has {len(rows):,} rows, but features has {count:,}.")
    return [row.tolist() if isinstance(row, Tensor | np.ndarray) else row for row in rows]
