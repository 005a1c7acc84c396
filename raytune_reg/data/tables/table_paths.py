"""Resolves the paths in a table to the files that they refer to."""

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


def normalize_path(typed: str) -> str:
    return posixpath.normpath(typed.replace("\\", "/"))


def with_stored_spelling(root: Path, rows: Iterable[Row]) -> Iterator[Row]:
    """Replace each row's path by its spelling on disk.

    Windows and macOS ignore letter case and the Unicode form of accents, so a table written there may not match the
    file names exactly.
    """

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

    return ((number, row | {"path": row["path"] and stored(normalize_path(row["path"]))}) for number, row in rows)


def resolve_bare_names(source: object, root: Path, rows: list[Row]) -> list[Row]:
    """Look up bare file names in the subfolders of `root`, which tables such as ChestX-ray14's need."""
    names = [row["path"] for _, row in rows if row["path"]]
    if not root.is_dir() or any("/" in name or os.path.lexists(root / name) for name in names):
        return rows
    paths_by_name = defaultdict(list)
    for image in find_images(root)[0]:
        paths_by_name[image.name].append(str(image))
    if name := next((name for name in names if len(paths_by_name[name]) > 1), None):
        raise UserError(
            f"{source}: '{name}' could be {some_of(paths_by_name[name])}. Say where the paths start: "
            "--set data.image_folder=FOLDER"
        )
    return [(number, row | {"path": next(iter(paths_by_name[row["path"]]), row["path"])}) for number, row in rows]
