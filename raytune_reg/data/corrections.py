"""Reads a copy of label_issues.csv in which a person has changed labels."""

import re
from collections.abc import Sequence
from pathlib import Path

from raytune_reg.data import spreadsheets
from raytune_reg.data.label_tables import normal_path
from raytune_reg.data.spreadsheets import Column
from raytune_reg.errors import UserError, did_you_mean

DROP = "drop"

_COLUMNS = {
    "path": Column(["path"]),
    "given_label": Column(["givenlabel"], required=False),
    "label": Column(["label correctedlabel correctlabel newlabel"], required=False),
}


def read_corrections(file: Path, paths: Sequence[str], classes: list[str]) -> dict[int, str | None]:
    """By row of the data: its label, or None to leave the image out."""
    if not file.is_file():
        raise UserError(f"{file}: no such file of corrections.")
    row_of = {spreadsheets.tidy(normal_path(path)): row for row, path in enumerate(paths)}
    spellings: dict[str, list[str]] = {}
    for name in classes:
        spellings.setdefault(_as_a_sheet_sees_it(name), []).append(name)
    corrections: dict[int, str | None] = {}
    for number, cells in spreadsheets.read_rows(file, _COLUMNS):
        where, path = f"{file}, row {number}", normal_path(cells["path"])
        if len(cells) == 1:
            raise UserError(f"{file}: has no column named given_label or label.")
        # label_issues.csv puts an apostrophe before text that looks like a formula.
        if (row := row_of.get(path, row_of.get(path.removeprefix("'")))) is None:
            raise UserError(f"{where}: '{path}' is not an image of this data.")
        typed = cells.get("label") or cells.get("given_label")
        if typed is None:
            continue
        matches = [typed] if typed in classes else spellings.get(_as_a_sheet_sees_it(typed), [])
        if len(matches) != 1 and typed.lower() not in ("", DROP):
            problem = "could be several classes" if matches else "is not a class"
            raise UserError(f"{where}: '{typed}' {problem}.{did_you_mean(typed, classes)}")
        label = matches[0] if len(matches) == 1 else None
        if corrections.setdefault(row, label) != label:
            raise UserError(f"{where}: an earlier row gives '{path}' another label.")
    return corrections


def _as_a_sheet_sees_it(label: str) -> str:
    """A spreadsheet saves 007 as 7, 1.50 as 1.5 and true as TRUE."""
    label = label.strip().removeprefix("'").casefold()
    return repr(float(label.replace(",", "."))) if re.fullmatch(r"[+-]?\d+([.,]\d+)?", label) else label
