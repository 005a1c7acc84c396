"""The ways to give a row several labels, brought to one: `A|B`, `No Finding`, or empty for unlabelled."""

import re
from functools import lru_cache

from raytune_reg.data import label_sets
from raytune_reg.data.spreadsheets import Row
from raytune_reg.errors import UserError

FLAG = "label "
"""Starts the role of a 0/1 column. Its header follows."""

_WORDS = {"true": True, "yes": True, "x": True, "false": False, "no": False, "": False}
_QUOTED = r"'[^']*'|" + r'"[^"]*"'


@lru_cache(maxsize=64)
def as_flag(cell: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _WORDS.get(cell.lower())


def in_one_form(source: object, rows: list[Row], multi_label: bool | None) -> tuple[list[Row], bool]:
    """Also returns whether the table is multi-label, which the user may have said."""
    if any(role.startswith(FLAG) for _, row in rows[:1] for role in row):
        labels = _from_flags(source, rows)
        # Exactly one yes in each row makes ordinary classes.
        found = any(label == label_sets.NO_FINDING or label_sets.SEPARATOR in label for label in labels)
    elif multi_label is False or not any("label" in row for _, row in rows[:1]):
        return rows, False
    elif listed := _from_printed_lists([row["label"] for _, row in rows], multi_label):
        labels, found = listed, True
    else:
        found = multi_label or _has_sets(source, [row["label"] for _, row in rows])
        labels = _with_none_said(rows) if found else [row["label"] for _, row in rows]
    rows = [(number, row | {"label": label}) for (number, row), label in zip(rows, labels, strict=True)]
    return rows, found if multi_label is None else multi_label


def _from_flags(source: object, rows: list[Row]) -> list[str]:
    """Among rows of 0 and 1, a blank one has not been labelled yet. Among rows of x and blank, it has no label."""
    table = [{role.removeprefix(FLAG): row[role] for role in row if role.startswith(FLAG)} for _, row in rows]
    says_no, labels = any(cell and as_flag(cell) is False for flags in table for cell in flags.values()), []
    for (number, _), flags in zip(rows, table, strict=True):
        for name in (name for name, cell in flags.items() if as_flag(cell) is None):
            raise UserError(
                f"{source}, row {number}: '{flags[name]}' under '{name}' should be 0 or 1. "
                "If that column is no label, list those that are: --set 'data.columns.label=[A, B]'"
            )
        present = (name.replace(label_sets.SEPARATOR, "/") for name, cell in flags.items() if as_flag(cell))
        labels.append(label_sets.from_list(present) if any(flags.values()) or not says_no else "")
    return labels


def _from_printed_lists(cells: list[str], multi_label: bool | None) -> list[str] | None:
    """pandas saves a list of labels as `['a', 'b']`. None if the cells are not that."""
    lists = {cell: [name[1:-1] for name in re.findall(_QUOTED, cell)] for cell in set(cells) if cell}
    are_lists = all(re.fullmatch(rf"\[\s*(({_QUOTED})[\s,]*)*\]", cell) for cell in lists)
    if not (are_lists and (multi_label or any(len(names) != 1 for names in lists.values()))):
        return None
    return [cell and label_sets.from_list(lists[cell]) for cell in cells]


def _has_sets(source: object, cells: list[str]) -> bool:
    if not (several := [cell for cell in cells if label_sets.SEPARATOR in cell]):
        return False
    # A stray bar may be an annotator's doubt, and a label that every row has the top of a hierarchy.
    is_stray = len(several) == 1 < len(cells) / 10 or len(several) < len(cells) / 200
    if is_stray or set.intersection(*(set(label_sets.parts_of(cell)) for cell in set(cells))):
        raise UserError(
            f"{source}: {len(several):,} of its {len(cells):,} rows have a label such as '{several[0]}'. Say whether "
            "that is several labels, with --set data.multi_label=true or data.multi_label=false."
        )
    return True


def _with_none_said(rows: list[Row]) -> list[str]:
    """Where no word says "none of the labels", an empty cell does, unless its whole split is empty."""
    has_word = any(label_sets.says_none(row["label"]) for _, row in rows)
    labelled = {row.get("split") for _, row in rows if row["label"] and not has_word}
    return [row["label"] or label_sets.NO_FINDING * (row.get("split") in labelled) for _, row in rows]
