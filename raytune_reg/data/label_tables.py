"""A table of paths and labels, with optional splits and groups."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from raytune_reg.data import spreadsheets
from raytune_reg.data.folders import split_in
from raytune_reg.data.listing import LabelledFile, Listing
from raytune_reg.data.spreadsheets import Column, Row
from raytune_reg.errors import UserError, some_of
from raytune_reg.settings import DataSettings

USUAL_HEADERS = {
    "path": [
        "path paths filepath imagepath imgpath relativepath",
        "filename file imagefile imagefilename fname",
        "image img images imagename imageindex photo picture",
        "imageid",
        "id name",
    ],
    "label": ["label labels class classname labelname findinglabels", "category target species diagnosis"],
    "split": ["split", "subset partition set"],
    "group": ["group groupid", "patient patientid subject subjectid"],
}


def wanted_columns(settings: DataSettings, labelled: bool) -> dict[str, Column]:
    wanted = {}
    for role, named in settings.columns if labelled else [("path", settings.columns.path)]:
        if named is not False:
            names = [spreadsheets.header_key(named)] if named else USUAL_HEADERS[role]
            hint = f" Name it with --set data.columns.{role}=HEADER."
            wanted[role] = Column(names, required=bool(named) or role in ("path", "label"), hint=hint)
    return wanted


def list_rows(source: object, root: Path, rows: Iterable[Row], settings: DataSettings) -> Listing:
    """In the order of their paths, as class folders are, so that sorting a sheet changes nothing."""
    files: dict[str, tuple[int, LabelledFile]] = {}
    skipped = []
    for number, row in rows:
        if not row["path"]:
            raise UserError(f"{source}, row {number}: has no path.")
        path = normal_path(row["path"])
        if row.get("label") == "":
            skipped.append(path)
            continue
        file = LabelledFile(
            path, row.get("label", ""), _split(row, f"{source}, row {number}"), row.get("group", "").casefold() or None
        )
        first, earlier = files.setdefault(path, (number, file))
        if earlier != file:
            raise UserError(f"{source}: rows {first} and {number} both list '{path}', and disagree about it.")
    if not files:
        raise UserError(f"{source}: has no row with {'a label' if skipped else 'an image'}.")
    listed = sorted((file for _, file in files.values()), key=lambda file: file.path.split("/"))
    _check_groups(source, listed)
    return Listing(root, _settle_case_variants(source, listed, settings.case_variants), skipped)


def split_named(name: str) -> str | None:
    return split_in(name) or ("val" if re.match(r"dev\b", name.lower()) else None)


def normal_path(typed: str) -> str:
    return posixpath.normpath(typed.replace("\\", "/"))


def with_stored_spelling(root: Path, rows: Iterable[Row]) -> Iterator[Row]:
    """Windows and macOS find a file whatever its letter case and the form of its accents, so their tables differ."""

    @cache
    def names_in(folder: str) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in os.listdir(root / folder) if (root / folder).is_dir() else []:  # noqa: PTH208
            names[spreadsheets.tidy(name).casefold()].append(name)
        return names

    def stored(path: str) -> str:
        if os.path.lexists(os.path.join(root, path)) or path in ("", "/"):  # noqa: PTH118
            return path
        folder, name = posixpath.split(path)
        matches = names_in(folder := stored(folder)).get(name.casefold(), [])
        return posixpath.join(folder, matches[0] if len(matches) == 1 else name)

    return ((number, row | {"path": row["path"] and stored(normal_path(row["path"]))}) for number, row in rows)


def _split(row: dict[str, str], where: str) -> str | None:
    if not (typed := row.get("split")):
        return None
    if not (split := split_named(typed)):
        raise UserError(
            f"{where}: '{typed}' is not a split (train, val or test). "
            "If that column holds no splits: --set data.columns.split=false"
        )
    return split


def _check_groups(source: object, files: list[LabelledFile]) -> None:
    splits = defaultdict(set)
    for file in (file for file in files if file.group):
        splits[file.group or ""].add(file.split or "train")
    if straddling := [group for group in splits if len(splits[group]) > 1]:
        raise UserError(
            f"{source}: the group {some_of(straddling)} is in more than one split, which would flatter the score. "
            "Move its rows, or ignore one column with --set data.columns.split=false or data.columns.group=false."
        )


def _settle_case_variants(source: object, files: list[LabelledFile], policy: str) -> list[LabelledFile]:
    spellings = defaultdict(list)
    for label, _ in Counter(file.label for file in files).most_common():
        spellings[label.casefold()].append(label)
    variants = next((labels for labels in spellings.values() if len(labels) > 1), None)
    if not variants or policy == "keep":
        return files
    if policy == "refuse":
        raise UserError(
            f"{source}: the labels {some_of(variants)} differ only in letter case. Say whether they are one class, "
            "with --set data.case_variants=merge or data.case_variants=keep."
        )
    return [file._replace(label=spellings[file.label.casefold()][0]) for file in files]
