"""Measures how many edited copies are found as duplicates, and how many of a folder's own images are matched.

Usage: python scripts/benchmark_duplicates.py FOLDER [FOLDER ...]

Any match among a folder's own images counts as false, so look at them with `raytune_reg.inspect` if it may hold copies.
"""

import os
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from raytune_reg.data.images.image_files import open_image
from raytune_reg.data.images.survey import survey

COPIES_PER_EDIT = 100
FRAMED_IMAGES = 300
JPEG_QUALITY = 60


def cropped(image: Image.Image) -> Image.Image:
    """Cut 2% from the left and 1% from the top, rounded to whole pixels."""
    return image.crop((round(0.02 * image.width), round(0.01 * image.height), image.width, image.height))


EDITS: dict[str, tuple[Callable[[Image.Image], Image.Image], str]] = {
    "Half size": (lambda image: image.resize((image.width // 2, image.height // 2)), "png"),
    f"JPEG {JPEG_QUALITY}": (lambda image: image, "jpg"),
    "20% brighter": (lambda image: ImageEnhance.Brightness(image).enhance(1.2), "png"),
    "Cropped 2%": (cropped, "png"),
}


def duplicate_sets(files: list[str]) -> np.ndarray:
    return survey(files)["duplicate_set"].to_numpy()


def false_matches(files: list[str]) -> str:
    repeats = len(files) - len(set(duplicate_sets(files)))
    return f"{repeats} ({repeats / len(files):.1%})"


def recalls(files: list[str], scratch: Path) -> list[str]:
    """Add edited copies to the whole folder, each of another image while they last, and count those that are found."""
    originals, copies = np.arange(len(EDITS) * COPIES_PER_EDIT) % len(files), []
    for number, original in enumerate(originals):
        edit, suffix = list(EDITS.values())[number // COPIES_PER_EDIT]
        copies.append(str(scratch / f"copy-{number}.{suffix}"))
        edit(open_image(files[original])).save(copies[-1], quality=JPEG_QUALITY, compress_level=1)
    sets = duplicate_sets(files + copies)
    found = sets[originals] == sets[len(files) :]
    return [f"{recall:.0%}" for recall in found.reshape(len(EDITS), -1).mean(1)]


def framed(files: list[str], scratch: Path) -> list[str]:
    """Put each image in a black frame, whose width is one of ten, from a tenth to a half of the image's."""
    paths = [str(scratch / f"framed-{number}.bmp") for number in range(len(files))]
    for number, (file, path) in enumerate(zip(files, paths, strict=True)):
        ImageOps.expand(open_image(file, 100).resize((100, 100)), 10 + number % 10 * 40 // 9).save(path)
    return paths


def measure(folder: Path, scratch: Path) -> list[str]:
    os.environ["RAYTUNE_REG_CACHE"] = str(scratch / "cache")
    files = sorted(str(path) for path in folder.rglob("*") if path.suffix.lower() in Image.registered_extensions())
    if not files:
        sys.exit(f"{folder}: holds no images.")
    random.Random(0).shuffle(files)
    row = [folder.name, f"{len(files):,}", false_matches(files)]
    return [*row, false_matches(framed(files[:FRAMED_IMAGES], scratch)), *recalls(files, scratch)]


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    headers = ["Data", "Images", "False matches", "In dark frames", *EDITS]
    print(f"| {' | '.join(headers)} |\n{'|---' * len(headers)}|")
    for argument in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as temporary:
            print(f"| {' | '.join(measure(Path(argument), Path(temporary)))} |", flush=True)
