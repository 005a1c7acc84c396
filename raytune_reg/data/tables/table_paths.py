"""From a path as a table has it to the file that is meant."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from raytune_reg.data.folders import find_images
from raytune_reg.data.tables import spreadsheets
from raytune_reg.data.tables.spreadsheets import Row
from raytune_reg.errors import UserError, some_of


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
    if name := next((name for name in names if len(places[name]) > 1), None):
        raise UserError(
            f"{source}: '{name}' could be {some_of(places[name])}. Say where the paths start: "
            "--set data.image_folder=FOLDER"
        )
    return [(number, row | {"path": next(iter(places[row["path"]]), row["path"])}) for number, row in rows]
