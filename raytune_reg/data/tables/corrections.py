"""Reads copies of label_issues.csv in which a person has changed labels."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from raytune_reg.data import label_sets
from raytune_reg.data.tables import spreadsheets
from raytune_reg.data.tables.layouts import USUAL_HEADERS
from raytune_reg.data.tables.spreadsheets import Column
from raytune_reg.data.tables.table_paths import normal_path
from raytune_reg.errors import UserError, did_you_mean

_DROP = ("drop", "drop image")
"""The second is for data that has a class named like the first."""
_COLUMNS = {
    "path": Column(USUAL_HEADERS["path"]),
    "given_label": Column(["givenlabel"], required=False),
    "label": Column(["label class correctedlabel correctlabel newlabel"], required=False),
    "text": Column(["text"], required=False, free_text=True),
}


def corrected_labels(files: Sequence[str], paths: list[str], given: list[str], multi_label: bool) -> list[str | None]:
    """None leaves an image out."""
    labels: dict[str, str | None] = dict(zip(paths, given, strict=True))
    original = dict(labels)
    for file in files:
        sheet = _read(Path(file), paths, label_sets.classes_in(given, multi_label), multi_label)
        if all(label == original[path] for path, label in sheet.items()):
            raise UserError(f"{file}: changes no label. Type the right class, or 'drop', in its given_label column.")
        # A second copy of the same list holds the old labels where the first was edited, and must not undo that.
        knows_earlier = any(label == labels[path] != original[path] for path, label in sheet.items())
        kept = (path for path in sheet if labels[path] is not None)
        labels |= {path: sheet[path] for path in kept if knows_earlier or sheet[path] != original[path]}
    return list(labels.values())


def as_a_sheet_sees_it(label: str) -> str:
    """A spreadsheet saves 007 as 7, 1.50 as 1.5 and true as TRUE. We put an apostrophe before a formula."""
    label = " ".join(label.split()).removeprefix("'").casefold()
    return repr(float(label.replace(",", "."))) if re.fullmatch(r"[+-]?\d+([.,]\d+)?", label) else label


def _read(file: Path, paths: list[str], classes: list[str], multi_label: bool) -> dict[str, str | None]:
    if not file.is_file():
        raise UserError(f"{file}: no such file of corrections.")
    paths_like = _matcher(paths, lambda path: spreadsheets.tidy(normal_path(path)).removeprefix("'").casefold())
    classes_like = _matcher(classes, as_a_sheet_sees_it)
    sheet: dict[str, str | None] = {}
    for number, cells in spreadsheets.read_rows(file, _COLUMNS):
        where, typed = f"{file}, row {number}", cells.get("label") or cells.get("given_label")
        if "label" not in cells and "given_label" not in cells:
            raise UserError(f"{file}: has no column named given_label or label.")
        if typed is None or not any(cells.values()):
            continue
        images, drop = paths_like(cells["path"]), typed.lower() in _DROP and not classes_like(typed)
        if drop and not images:
            continue  # the file has been deleted too
        if len(images) != 1:
            raise UserError(f"{where}: '{cells['path']}' is not an image of this data. If it is gone, delete the row.")
        parts = [] if drop else label_sets.classes_in([typed], multi_label)
        if (part := next((part for part in parts if len(classes_like(part)) != 1), None)) is not None:
            problem = "could be several classes" if classes_like(part) else "is neither a class nor 'drop'"
            raise UserError(f"{where}: '{part}' {problem}.{did_you_mean(part, classes)}")
        label = None if drop else label_sets.joined(classes_like(part)[0] for part in parts)
        if sheet.setdefault(images[0], label) != label:
            raise UserError(f"{where}: an earlier row gives '{images[0]}' another label.")
    return sheet


def _matcher(names: Iterable[str], loosely: Callable[[str], str]) -> Callable[[str], list[str]]:
    """From what was typed to the name that it is, or else to all that it may be."""
    similar = defaultdict(list)
    for name in names:
        similar[loosely(name)].append(name)
    return lambda typed: [typed] if typed in (found := similar.get(loosely(typed), [])) else found
