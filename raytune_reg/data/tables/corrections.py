"""Reads copies of label_issues.csv in which a person has changed labels."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from raytune_reg.data import label_sets
from raytune_reg.data.tables import spreadsheets
from raytune_reg.data.tables.layouts import USUAL_HEADERS
from raytune_reg.data.tables.spreadsheets import Column
from raytune_reg.data.tables.table_paths import normalize_path
from raytune_reg.errors import UserError, did_you_mean

_DROP = ("drop", "drop image")
"""The second form is for data that has a class named "drop"."""
_COLUMNS = {
    "path": Column(USUAL_HEADERS["path"]),
    "given_label": Column(["givenlabel"], required=False),
    "label": Column(["label class correctedlabel correctlabel newlabel"], required=False),
    "text": Column(["text"], required=False, free_text=True),
}


def corrected_labels(files: Sequence[str], paths: list[str], given: list[str], multi_label: bool) -> list[str | None]:
    """Apply files of corrections in order, and return each sample's label, or None if the sample is dropped."""
    labels: dict[str, str | None] = dict(zip(paths, given, strict=True))
    original = dict(labels)
    for file in files:
        sheet = _read(Path(file), paths, label_sets.classes_in(given, multi_label), multi_label)
        if all(label == original[path] for path, label in sheet.items()):
            raise UserError(f"{file}: changes no label. Type the right class, or 'drop', in its given_label column.")
        # A separately edited copy of the list still has the old labels in the other rows. It must not undo other edits.
        includes_earlier_edits = any(label == labels[path] != original[path] for path, label in sheet.items())
        kept = (path for path in sheet if labels[path] is not None)
        labels |= {path: sheet[path] for path in kept if includes_earlier_edits or sheet[path] != original[path]}
    return list(labels.values())


def spreadsheet_key(label: str) -> str:
    """Return a key for a label that stays the same when a spreadsheet saves it.

    A spreadsheet saves 007 as 7, 1.50 as 1.5 and true as TRUE. Our own files put an apostrophe before anything that
    looks like a formula.
    """
    label = " ".join(label.split()).removeprefix("'").casefold()
    return repr(float(label.replace(",", "."))) if re.fullmatch(r"[+-]?\d+([.,]\d+)?", label) else label


def _read(file: Path, paths: list[str], classes: list[str], multi_label: bool) -> dict[str, str | None]:
    if not file.is_file():
        raise UserError(f"{file}: no such file of corrections.")
    matching_paths = _matcher(paths, lambda path: spreadsheets.tidy(normalize_path(path)).removeprefix("'").casefold())
    matching_classes = _matcher(classes, spreadsheet_key)
    sheet: dict[str, str | None] = {}
    for number, cells in spreadsheets.read_rows(file, _COLUMNS):
        where, typed = f"{file}, row {number}", cells.get("label") or cells.get("given_label")
        if "label" not in cells and "given_label" not in cells:
            raise UserError(f"{file}: has no column named given_label or label.")
        if typed is None or not any(cells.values()):
            continue
        images, drop = matching_paths(cells["path"]), typed.lower() in _DROP and not matching_classes(typed)
        if drop and not images:
            continue  # the user has also deleted the image
        if len(images) != 1:
            raise UserError(f"{where}: '{cells['path']}' is not an image of this data. If it is gone, delete the row.")
        parts = [] if drop else label_sets.classes_in([typed], multi_label)
        if (part := next((part for part in parts if len(matching_classes(part)) != 1), None)) is not None:
            problem = "could be several classes" if matching_classes(part) else "is neither a class nor 'drop'"
            raise UserError(f"{where}: '{part}' {problem}.{did_you_mean(part, classes)}")
        label = None if drop else label_sets.joined(matching_classes(part)[0] for part in parts)
        if sheet.setdefault(images[0], label) != label:
            raise UserError(f"{where}: an earlier row gives '{images[0]}' another label.")
    return sheet


def _matcher(names: Iterable[str], key: Callable[[str], str]) -> Callable[[str], list[str]]:
    """Return a function that maps typed text to its exact match or, failing that, to all names with the same key."""
    similar = defaultdict(list)
    for name in names:
        similar[key(name)].append(name)
    return lambda typed: [typed] if typed in (found := similar.get(key(typed), [])) else found
