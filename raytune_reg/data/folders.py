"""Finds the images in class folders, with or without split folders above them."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePath, PurePosixPath

from raytune_reg.data.listing import LabelledFile, Listing
from raytune_reg.errors import UserError, some_of

IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .gif .heic .heif .jfif .jp2 .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tif .tiff .webp".split()
)
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def find_images(root: Path) -> tuple[list[PurePosixPath], list[str]]:
    """Return the images below a folder and the skipped entries, both sorted and relative to the folder."""
    if not root.is_dir():
        raise UserError(f"{root}: {'not a folder' if root.exists() else 'no such folder'}.")
    images, skipped = [], []
    for path in _walk(root, PurePosixPath(), ()):
        if path.suffix.lower() in IMAGE_SUFFIXES and not is_hidden(path.name):
            images.append(path)
        else:
            skipped.append(printable(path))
    return images, skipped


def list_class_folders(root: Path) -> Listing:
    """List the images below `root`, labelled by class folder and, if there are split folders, by split."""
    images, skipped = find_images(root)
    splits = _split_folders(root, images)
    depth = 1 if splits else 0
    files = []
    for image in images:
        if len(image.parts) < depth + 2 or (splits and image.parts[0] not in splits):
            skipped.append(printable(image))
        elif printable(image) != str(image):
            raise UserError(f"{printable(root / image)}: this name is not UTF-8. Rename it.")
        else:
            # macOS stores accents decomposed. Normalize them, so that names that look the same are one class.
            label = unicodedata.normalize("NFC", image.parts[depth])
            files.append(LabelledFile(str(image), label, splits.get(image.parts[0])))
    return Listing(root, files, skipped)


def printable(path: PurePath) -> str:
    """Return the path as text, with any bytes that are not UTF-8 escaped."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _split_folders(root: Path, images: list[PurePosixPath]) -> dict[str, str]:
    """Map the top-level folders that are splits to their split names.

    A folder that holds its images directly is a class, whatever its name: "train" may be the vehicle.
    """
    total = Counter(image.parts[0] for image in images if len(image.parts) > 1)
    nested = Counter(image.parts[0] for image in images if len(image.parts) > 2)
    named = {name: split for name in total if (split := find_split_word(name))}
    splits = {name: split for name, split in named.items() if nested[name] > total[name] / 2}
    others = [name for name in total if name not in named]
    if len(set(splits.values())) < len(splits):
        raise UserError(f"{root}: two of {some_of(list(splits))} look like the same split. Merge or move them.")
    # If there is a train/ and also a val/ or test/, the layout is clear and other folders are skipped.
    plain = {split for name, split in splits.items() if name.lower() in SPLIT_NAMES}
    if splits and others and not plain > {"train"}:
        raise UserError(
            f"{root}: {some_of(list(splits))} looks like a split, but {some_of(others)} beside it looks like "
            "a class. Put every class folder inside train/, val/ or test/, or name a folder further down."
        )
    return splits


def find_split_word(name: str) -> str | None:
    """Return the split in a name such as `Test`, `seg_train` or `valid set`, or None unless it has exactly one."""
    found = {SPLIT_NAMES[word] for word in re.findall(r"[a-z]+", name.lower()) if word in SPLIT_NAMES}
    return found.pop() if len(found) == 1 else None


def _walk(folder: Path, relative: PurePosixPath, parents: tuple[Path, ...]) -> Iterator[PurePosixPath]:
    """Yield every file below a folder, following links unless they form a cycle.

    A folder that is skipped is yielded as a single entry.
    """
    real = folder.resolve()
    if real in parents:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir() and not is_hidden(entry.name) and not _is_output_folder(Path(entry)):
            yield from _walk(Path(entry), relative / entry.name, (*parents, real))
        else:
            yield relative / entry.name


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def _is_output_folder(folder: Path) -> bool:
    """Return whether a run or a study wrote this folder, so that its plots are not taken for a class."""
    marker_files = "journal/000000.jsonl", "outcomes/protocol.json", "diagnostics.json"
    return any((folder / name).exists() for name in marker_files) or (
        (folder / "cells").is_dir() and (folder / "cells.csv").exists()
    )
