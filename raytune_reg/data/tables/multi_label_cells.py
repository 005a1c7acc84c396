"""The ways to give a row several labels, brought to one: `A|B`, `No Finding`, or empty for unlabelled."""

import itertools
import re
from functools import lru_cache

from raytune_reg.data import label_sets
from raytune_reg.data.tables.spreadsheets import Row
from raytune_reg.errors import UserError

FLAG = "label "
"""Starts the role of a 0/1 column. Its header follows."""

_WORDS = {"true": True, "yes": True, "x": True, "false": False, "no": False, "": False}
_ITEM = r"'[^']*'|" + r'"[^"]*"|\d+\b'


@lru_cache(maxsize=64)
def as_flag(cell: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _WORDS.get(cell.lower())


def in_one_form(source: object, rows: list[Row], multi_label: bool | None) -> tuple[list[Row], bool]:
    """Also returns whether the table is multi-label, which the user may have said."""
    roles = rows[0][1] if rows else {}
    if any(role.startswith(FLAG) for role in roles):
        labels = _from_flags(source, rows)
        # Exactly one yes in each row makes ordinary classes.
        found = any(label == label_sets.NO_FINDING or label_sets.SEPARATOR in label for label in labels)
    elif multi_label is False or "label" not in roles:
        return rows, False
    elif listed := _from_printed_lists(cells := [row["label"] for _, row in rows], multi_label):
        labels, found = listed, True
    else:
        found = multi_label or _has_sets(source, cells)
        labels = _with_none_said(rows, cells) if found else cells
    rows = [(number, row | {"label": label}) for (number, row), label in zip(rows, labels, strict=True)]
    return rows, found if multi_label is None else multi_label


def _from_flags(source: object, rows: list[Row]) -> list[str]:
    """Among rows of 0 and 1, a blank one has not been labelled yet. Among rows of x and blank, it has no label."""
    table = [{role.removeprefix(FLAG): row[role] for role in row if role.startswith(FLAG)} for _, row in rows]
    says_no, labels = any(cell and as_flag(cell) is False for flags in table for cell in flags.values()), []
    for (number, _), flags in zip(rows, table, strict=True):
        for name, cell in flags.items():
            if as_flag(cell) is None:
                raise UserError(
                    f"{source}, row {number}: '{cell}' under '{name}' should be 0 or 1. "
                    "If that column is no label, list those that are: --set 'data.columns.label=[A, B]'"
                )
        present = (name.replace(label_sets.SEPARATOR, "/") for name, cell in flags.items() if as_flag(cell))
        labels.append(label_sets.from_list(present) if any(flags.values()) else "")
    return labels if says_no else _with_none_said(rows, labels)


def _from_printed_lists(cells: list[str], multi_label: bool | None) -> list[str] | None:
    """pandas saves a list of labels as `['a', 'b']` or `[1, 0, 1]`. None if the cells are not that."""
    filled = sorted(set(cells) - {""})
    if not all(re.fullmatch(rf"\[\s*(({_ITEM})[\s,]*)*\]", cell) for cell in filled):
        return None
    lists = [re.findall(_ITEM, cell) for cell in filled]
    could_be_ranges = all(len(items) == 2 and "".join(items).isdigit() for items in lists)
    if not multi_label and (could_be_ranges or all(len(items) == 1 for items in lists)):
        return None
    names = [[item if item.isdigit() else item[1:-1] for item in items] for items in lists]
    labels = dict(zip(filled, label_sets.from_lists(names), strict=True))
    return [labels.get(cell, "") for cell in cells]


def _has_sets(source: object, cells: list[str]) -> bool:
    if not (several := [cell for cell in cells if label_sets.SEPARATOR in cell]):
        return False
    # A stray bar may be an annotator's doubt, and a label that every row has the top of a hierarchy.
    is_stray = len(several) == 1 < len(cells) / 10 or len(several) < len(cells) / 200
    if is_stray or set.intersection(*(set(label_sets.parts_of(cell)) for cell in set(cells) if cell)):
        raise UserError(
            f"{source}: {len(several):,} of its {len(cells):,} rows have a label such as '{several[0]}'. Say whether "
            "that is several labels, with --set data.multi_label=true or data.multi_label=false."
        )
    return True


def _with_none_said(rows: list[Row], cells: list[str]) -> list[str]:
    """Where no word says "none of the labels", an empty cell does, unless its whole split is empty."""
    if any(map(label_sets.says_none, cells)):
        return cells
    splits = [row.get("split") for _, row in rows]
    labelled = set(itertools.compress(splits, cells))
    return [cell or label_sets.NO_FINDING * (split in labelled) for cell, split in zip(cells, splits, strict=True)]
