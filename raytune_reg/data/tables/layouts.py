"""Works out the roles of a table's columns: paths or texts, and either one label column or a 0/1 column per label."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from raytune_reg.data.folders import IMAGE_SUFFIXES
from raytune_reg.data.tables.multi_label_cells import FLAG, as_flag
from raytune_reg.data.tables.spreadsheets import Column, Preview, header_key, matches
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


def column_for(role: str, settings: ColumnSettings, *, required: bool = True) -> Column:
    """Describe the column to look for in a role: the header that the user named, or else the usual headers."""
    named = getattr(settings, role)
    names = [header_key(named)] if isinstance(named, str) else USUAL_HEADERS[role]
    hint = f" Name it with --set data.columns.{role}=HEADER."
    if role == "path":
        hint += " For a table of texts, set data.columns.text."
    return Column(names, required or bool(named), hint, free_text=role == "text")


def usual_columns(settings: ColumnSettings) -> dict[str, Column]:
    """Describe the columns of every role, which is enough to tell the header row from a title above it."""
    return {role: column_for(role, settings) for role in USUAL_HEADERS if getattr(settings, role) is not False}


def choose_columns(table: Preview, data: DataSettings, file: Path) -> dict[str, Column]:
    """Return the columns to read from a table, by role."""
    settings = data.columns
    content = "text" if _holds_text(table, data, file.parent) else "path"
    wanted = {content: column_for(content, settings), "label": column_for("label", settings)}
    for role in (role for role in ("split", "group") if getattr(settings, role) is not False):
        wanted[role] = column_for(role, settings, required=False)
    if content == "text" and settings.group is None:  # here "subject" is likely a topic, not a person
        wanted["group"] = replace(wanted["group"], names=["group groupid", "patient patientid subjectid"])
    if flags := settings.label if isinstance(settings.label, list) else _flag_headers(table, wanted, settings, file):
        del wanted["label"]
        hint = " Check data.columns.label."
        wanted |= {FLAG + name: Column([header_key(name)], hint=hint, exact=name) for name in flags}
    return wanted


def _holds_text(table: Preview, data: DataSettings, folder: Path) -> bool:
    """Return whether the samples are texts rather than images.

    In a table of images, a text column is only a caption. In a table of texts, `id` is not a path.
    """
    if data.columns.text or data.columns.path or data.image_folder:
        return bool(data.columns.text)
    texts, paths = (matches(table.header, column_for(role, data.columns)) for role in ("text", "path"))
    if table.holds_images or not texts:
        return False
    names_files = any(header_key(table.header[index]) not in ("id", "name") for index in paths)
    if names_files and header_key(table.header[texts[0]]) != "text":
        return False
    cells = (cell for index in range(len(table.header)) if index not in texts for cell in table.cells(index)[:20])
    return not any(cell.lower().endswith(tuple(IMAGE_SUFFIXES)) or os.path.isfile(folder / cell) for cell in cells)  # noqa: PTH113


def _flag_headers(table: Preview, wanted: Mapping[str, Column], settings: ColumnSettings, file: Path) -> list[str]:
    """Return the headers of the 0/1 label columns, if the table has no single label column.

    A column counts if most of its cells are 0 or 1, so that the other cells are reported as errors later.
    """
    if settings.label or matches(table.header, wanted["label"]):
        return []
    taken = {index for column in wanted.values() for index in matches(table.header, column)}
    flags, categorical = [], []
    for index, name in enumerate(table.header):
        filled = [cell.lower() for cell in table.cells(index) if cell] if name and index not in taken else []
        if sum(as_flag(cell) is not None for cell in filled) > len(filled) / 2:
            flags.append(name)
        elif 1 < len(set(filled)) <= len(filled) / 2 and any(character.isalpha() for character in filled[0]):
            categorical.append(name)
    if categorical and len(flags) == 2:  # two 0/1 columns could be metadata instead of labels
        raise UserError(
            f"{file}: no header names the label column. It could be {some_of(categorical)}, or the 0/1 columns "
            f"{some_of(flags)}. Say which: --set data.columns.label=HEADER, or --set 'data.columns.label=[A, B]'"
        )
    return flags if len(flags) > 1 else []
