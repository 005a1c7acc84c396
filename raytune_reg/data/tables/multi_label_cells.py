"""Converts every multi-label notation to one: `A|B`, `No Finding`, or an empty cell for an unlabelled row."""

import itertools
import re
from functools import lru_cache

from raytune_reg.data import label_sets
from raytune_reg.data.tables.spreadsheets import Row
from raytune_reg.errors import UserError

FLAG = "label "
"""The prefix of a 0/1 column's role. The column's header follows it."""

_WORDS = {"true": True, "yes": True, "x": True, "false": False, "no": False, "": False}
_ITEM = r"'[^']*'|" + r'"[^"]*"|\d+\b'


@lru_cache(maxsize=64)
def as_flag(cell: str) -> bool | None:
    """Read a cell such as 1, 0.0, yes or x as a boolean. Return None if it is not one."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _WORDS.get(cell.lower())


def normalize_labels(source: object, rows: list[Row], multi_label: bool | None) -> tuple[list[Row], bool]:
    """Return the rows with their labels in the common notation, and whether the table is multi-label.

    `multi_label` is the user's setting. If it is None, the labels decide.
    """
    roles = rows[0][1] if rows else {}
    if any(role.startswith(FLAG) for role in roles):
        labels = _from_flags(source, rows)
        # If every row has exactly one label, these are ordinary one-hot classes.
        detected = any(label == label_sets.NO_FINDING or label_sets.SEPARATOR in label for label in labels)
    elif multi_label is False or "label" not in roles:
        return rows, False
    elif listed := _from_printed_lists(cells := [row["label"] for _, row in rows], multi_label):
        labels, detected = listed, True
    else:
        detected = multi_label or _has_sets(source, cells)
        labels = _fill_no_finding(rows, cells) if detected else cells
    rows = [(number, row | {"label": label}) for (number, row), label in zip(rows, labels, strict=True)]
    return rows, detected if multi_label is None else multi_label


def _from_flags(source: object, rows: list[Row]) -> list[str]:
    """Return each row's labels from its 0/1 columns.

    In a table of 0s and 1s, a blank row is unlabelled. In a table of marks and blanks, it has none of the labels.
    """
    table = [{role.removeprefix(FLAG): row[role] for role in row if role.startswith(FLAG)} for _, row in rows]
    has_zeros, labels = any(cell and as_flag(cell) is False for flags in table for cell in flags.values()), []
    for (number, _), flags in zip(rows, table, strict=True):
        for name, cell in flags.items():
            if as_flag(cell) is None:
                raise UserError(
                    f"{source}, row {number}: '{cell}' under '{name}' should be 0 or 1. "
                    "If that column is not a label, list the columns that are: --set 'data.columns.label=[A, B]'"
                )
        present = (name.replace(label_sets.SEPARATOR, "/") for name, cell in flags.items() if as_flag(cell))
        labels.append(label_sets.from_list(present) if any(flags.values()) else "")
    return labels if has_zeros else _fill_no_finding(rows, labels)


def _from_printed_lists(cells: list[str], multi_label: bool | None) -> list[str] | None:
    """Parse lists as pandas saves them, such as `['a', 'b']` or `[1, 0, 1]`. Return None for any other cells."""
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
    """Return whether the cells hold sets such as `A|B`, or raise a `UserError` if that is ambiguous."""
    if not (several := [cell for cell in cells if label_sets.SEPARATOR in cell]):
        return False
    # A rare bar may mean "A or B", and a label that is in every row may be the root of a hierarchy.
    is_stray = len(several) == 1 < len(cells) / 10 or len(several) < len(cells) / 200
    if is_stray or set.intersection(*(set(label_sets.parse_set(cell)) for cell in set(cells) if cell)):
        raise UserError(
            f"{source}: {len(several):,} of its {len(cells):,} rows have a label such as '{several[0]}'. Say whether "
            "that is several labels, with --set data.multi_label=true or data.multi_label=false."
        )
    return True


def _fill_no_finding(rows: list[Row], cells: list[str]) -> list[str]:
    """Replace empty cells by `No Finding` if the table never uses that label itself.

    A split whose cells are all empty stays unlabelled.
    """
    if any(map(label_sets.is_no_finding, cells)):
        return cells
    splits = [row.get("split") for _, row in rows]
    labelled = set(itertools.compress(splits, cells))
    return [
        label_sets.NO_FINDING if not cell and split in labelled else cell
        for cell, split in zip(cells, splits, strict=True)
    ]
