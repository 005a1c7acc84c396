"""A table of paths or texts and their labels, with optional splits and groups."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from raytune_reg.data import label_sets, spreadsheets, texts
from raytune_reg.data.folders import find_images, split_in
from raytune_reg.data.listing import LabelledFile, Listing
from raytune_reg.data.spreadsheets import Row
from raytune_reg.errors import UserError, some_of
from raytune_reg.settings import DataSettings

_QUOTED = r"'[^']*'|" + r'"[^"]*"'


def list_rows(source: object, root: Path, rows: list[Row], settings: DataSettings, *, flags: bool = False) -> Listing:
    """In the order of their paths, as class folders are, so that sorting a sheet changes nothing.

    With `flags` the labels come from 0/1 columns, which are classes if each row has exactly one.
    """
    rows = _with_printed_lists_joined([(number, row) for number, row in rows if any(row.values())])
    multi_label = _is_multi_label(source, [row.get("label", "") for _, row in rows], settings, flags)
    # Where no word says "none of the labels", an empty cell does. A split with only empty ones has not been labelled.
    is_said = flags or any(label_sets.says_none(row.get("label", "")) for _, row in rows)
    empty_is_none = {row.get("split") for _, row in rows if row.get("label") and multi_label and not is_said}
    numbered, skipped = [], []
    for number, row in rows:
        if row.get("path") == "":
            raise UserError(f"{source}, row {number}: has no path.")
        path, label = normal_path(row["path"]) if "path" in row else f"row {number}", row.get("label", "")
        if row.get("text") == "" or (row.get("label") == "" and row.get("split") not in empty_is_none):
            skipped.append(path)
            continue
        label = label_sets.joined(label_sets.parts_of(label)) if multi_label else label
        split, group = _split(row, f"{source}, row {number}"), row.get("group", "").casefold() or None
        text = row["text"].replace("\N{NO-BREAK SPACE}", " ") if "text" in row else None
        numbered.append((number, LabelledFile(path, label, split, group, text)))
    if not numbered:
        raise UserError(f"{source}: has no row with {'a label' if skipped else 'an image or a text'}.")
    files = _each_once(source, numbered)
    _check_groups(source, files)
    listing = Listing(root, _settle_case_variants(source, files, settings, multi_label), skipped, multi_label)
    return replace(listing, files=texts.named_by_content(listing.files)) if listing.is_text else listing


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


def found_by_name(source: object, root: Path, rows: list[Row]) -> list[Row]:
    """A table may give bare file names for images in subfolders, as ChestX-ray14's does."""
    names = [row["path"] for _, row in rows if row["path"]]
    if not root.is_dir() or any("/" in name or os.path.lexists(root / name) for name in names):
        return rows
    places = defaultdict(list)
    for image in find_images(root)[0]:
        places[image.name].append(str(image))
    for name in (name for name in names if len(places[name]) > 1):
        raise UserError(
            f"{source}: '{name}' could be {some_of(places[name])}. Say where the paths start: "
            "--set data.image_folder=FOLDER"
        )
    return [(number, row | {"path": next(iter(places[row["path"]]), row["path"])}) for number, row in rows]


def _with_printed_lists_joined(rows: list[Row]) -> list[Row]:
    """pandas saves a list of labels as `['a', 'b']`."""
    cells = {row["label"] for _, row in rows if row.get("label")}
    if not cells or not all(re.fullmatch(rf"\[(\s*({_QUOTED})\s*,?)*\]", cell) for cell in cells):
        return rows
    lists = {cell: label_sets.from_list(name[1:-1] for name in re.findall(_QUOTED, cell)) for cell in cells}
    return [(number, row | {"label": lists.get(row["label"], "")}) for number, row in rows]


def _is_multi_label(source: object, cells: list[str], settings: DataSettings, flags: bool) -> bool:
    several = [cell for cell in cells if label_sets.SEPARATOR in cell]
    if settings.multi_label is not None:
        return settings.multi_label
    if flags or not several:
        return bool(several) or (flags and label_sets.NO_FINDING in cells)
    # A stray bar may be an annotator's doubt, and bars in every row a hierarchy.
    is_stray = len(several) == 1 < len(cells) / 10 or len(several) < len(cells) / 200
    if is_stray or (
        set.intersection(*(set(label_sets.parts_of(cell)) for cell in set(cells) if cell)) and "" not in cells
    ):
        raise UserError(
            f"{source}: {len(several):,} of its {len(cells):,} rows have a label such as '{several[0]}'. Say whether "
            "that is several labels, with --set data.multi_label=true or data.multi_label=false."
        )
    return True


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


def _each_once(source: object, numbered: list[tuple[int, LabelledFile]]) -> list[LabelledFile]:
    files: dict[str, tuple[int, LabelledFile]] = {}
    for number, file in numbered:
        first, earlier = files.setdefault(file.path, (number, file))
        if earlier != file:
            raise UserError(f"{source}: rows {first} and {number} both list '{file.path}', and disagree about it.")
    return sorted((file for _, file in files.values()), key=lambda file: file.path.split("/"))


def _settle_case_variants(
    source: object, files: list[LabelledFile], settings: DataSettings, multi_label: bool
) -> list[LabelledFile]:
    parts = {label: label_sets.classes_in([label], multi_label) for label in {file.label for file in files}}
    spellings = defaultdict(list)
    for label, _ in Counter(part for file in files for part in parts[file.label]).most_common():
        spellings[label.casefold()].append(label)
    variants = next((labels for labels in spellings.values() if len(labels) > 1), None)
    if not variants or settings.case_variants == "keep":
        return files
    if settings.case_variants == "refuse":
        raise UserError(
            f"{source}: the labels {some_of(variants)} differ only in letter case. Say whether they are one class, "
            "with --set data.case_variants=merge or data.case_variants=keep."
        )
    merged = {label: label_sets.joined(spellings[part.casefold()][0] for part in parts[label]) for label in parts}
    return [file._replace(label=merged[file.label]) for file in files]
