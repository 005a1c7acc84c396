"""Tells what a table's columns are: paths or texts, with one column of labels or a 0/1 column for each."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from raytune_reg.data import label_sets
from raytune_reg.data.folders import IMAGE_SUFFIXES
from raytune_reg.data.spreadsheets import Column, Preview, Row, header_key, matches
from raytune_reg.errors import UserError, some_of
from raytune_reg.settings import ColumnSettings, DataSettings

USUAL_HEADERS = {
    "path": [
        "path paths filepath imagepath imgpath relativepath",
        "filename file imagefile imagefilename fname",
        "image img images imagename imageindex photo picture",
        "imageid",
        "id name",
    ],
    "text": ["text texts", "sentence", "review", "message", "question", "content", "comment commenttext"],
    "label": ["label labels class classname labelname findinglabels", "category target species diagnosis", "sentiment"],
    "split": ["split", "subset partition set"],
    "group": ["group groupid", "patient patientid subject subjectid"],
}

_FLAG = "label "
"""Starts the role of a 0/1 column. Its header follows."""
_WORDS = {"true": True, "yes": True, "x": True, "false": False, "no": False, "": False}


def column_for(role: str, settings: ColumnSettings, *, required: bool = True) -> Column:
    named = getattr(settings, role)
    names = [header_key(named)] if isinstance(named, str) else USUAL_HEADERS[role]
    hint = f" Name it with --set data.columns.{role}=HEADER."
    hint += " For a table of texts, set data.columns.text." * (role == "path")
    return Column(names, required or bool(named), hint, free_text=role == "text")


def usual_columns(settings: ColumnSettings) -> dict[str, Column]:
    """Enough to tell the header from a title above it."""
    return {role: column_for(role, settings) for role in USUAL_HEADERS if getattr(settings, role) is not False}


def choose_columns(table: Preview, data: DataSettings, file: Path) -> dict[str, Column]:
    content, settings = "text" if _holds_text(table, data, file.parent) else "path", data.columns
    wanted = {content: column_for(content, settings), "label": column_for("label", settings)}
    for role in (role for role in ("split", "group") if getattr(settings, role) is not False):
        wanted[role] = column_for(role, settings, required=False)
    if content == "text" and settings.group is None:  # the subject of an e-mail or article is no person
        wanted["group"] = replace(wanted["group"], names=["group groupid", "patient patientid subjectid"])
    if flags := settings.label if isinstance(settings.label, list) else _flag_headers(table, wanted, file):
        del wanted["label"]
        hint = " Check data.columns.label."
        wanted |= {_FLAG + name: Column([header_key(name)], hint=hint, exact=name) for name in flags}
    return wanted


def has_flags(wanted: Mapping[str, Column]) -> bool:
    return any(role.startswith(_FLAG) for role in wanted)


def with_flags_joined(source: object, rows: list[Row]) -> list[Row]:
    """As if the table had one column of `A|B` labels."""
    # Among rows of 0 and 1, a blank one has not been labelled yet. Among rows of x and blank, it has no label.
    cells = [{role.removeprefix(_FLAG): row[role] for role in row if role.startswith(_FLAG)} for _, row in rows]
    says_no = any(cell and _as_flag(cell) is False for flags in cells for cell in flags.values())
    for (number, row), flags in zip(rows, cells, strict=True):
        for name in (name for name, cell in flags.items() if _as_flag(cell) is None):
            raise UserError(
                f"{source}, row {number}: '{flags[name]}' under '{name}' should be 0 or 1. "
                "If that column is no label, list those that are: --set 'data.columns.label=[A, B]'"
            )
        present = [name.replace(label_sets.SEPARATOR, "/") for name, cell in flags.items() if _as_flag(cell)]
        row["label"] = label_sets.joined(present) or label_sets.NO_FINDING * (any(flags.values()) or not says_no)
    return rows


@lru_cache(maxsize=64)
def _as_flag(cell: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _WORDS.get(cell.lower())


def _holds_text(table: Preview, data: DataSettings, folder: Path) -> bool:
    """Beside images, a column of text is a caption. Beside texts, `id` is no path."""
    if data.columns.text or data.columns.path or data.image_folder:
        return bool(data.columns.text)
    texts, paths = (matches(table.header, column_for(role, data.columns)) for role in ("text", "path"))
    if table.holds_images or not texts:
        return False
    if (
        paths
        and header_key(table.header[paths[0]]) not in ("id", "name")
        and header_key(table.header[texts[0]]) != "text"
    ):
        return False
    cells = (cell for index in range(len(table.header)) if index not in texts for cell in table.cells(index)[:20])
    return not any(cell.lower().endswith(tuple(IMAGE_SUFFIXES)) or os.path.isfile(folder / cell) for cell in cells)  # noqa: PTH113


def _flag_headers(table: Preview, wanted: Mapping[str, Column], file: Path) -> list[str]:
    """Of a table with no label column. A column with a few other values counts, so that they are reported."""
    if wanted["label"].names != USUAL_HEADERS["label"] or matches(table.header, wanted["label"]):
        return []
    taken = {index for column in wanted.values() for index in matches(table.header, column)}
    flags, words = [], []
    for index, name in enumerate(table.header):
        filled = [cell.lower() for cell in table.cells(index) if cell] if name and index not in taken else []
        if sum(_as_flag(cell) is not None for cell in filled) > len(filled) / 2:
            flags.append(name)
        elif 1 < len(set(filled)) <= len(filled) / 2 and any(character.isalpha() for character in filled[0]):
            words.append(name)
    if words and len(flags) == 2:  # so few may as well be notes on each row
        raise UserError(
            f"{file}: no header names the label column. It could be {some_of(words)}, or the 0/1 columns "
            f"{some_of(flags)}. Say which: --set data.columns.label=HEADER, or --set 'data.columns.label=[A, B]'"
        )
    return flags if len(flags) > 1 else []
