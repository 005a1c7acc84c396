"""One quick look at every file: whether it can be read, its size, and what tells its copies."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import feather

from raytune_reg.data import cache, duplicates
from raytune_reg.data.images.image_files import cause_of, open_image
from raytune_reg.data.images.parallel import map_chunks

_SCHEMA = pa.schema({"digest": pa.string(), "width": pa.int32(), "height": pa.int32(), "error": pa.string()})


def survey(files: Sequence[str], *, near: bool = True) -> pa.Table:
    """digest, width, height, error, and `twins`: a number that a file shares with its exact and near duplicates."""

    def build(folder: Path) -> None:
        tables, signatures = zip(*map_chunks(_look_at, files, "Reading"), strict=True)
        table = pa.concat_tables(tables)
        twins = duplicates.find_twins(np.concatenate(signatures) * near, table["digest"].to_pylist())
        feather.write_feather(table.append_column("twins", pa.array(twins)), folder / "survey.arrow")

    folder = cache.entry("survey", (near, [(path, cache.stamp(path)) for path in files]), build)
    table = feather.read_table(folder / "survey.arrow", memory_map=False)
    if table["error"].null_count < len(table):
        cache.discard(folder)  # the cause may pass, or an extra be installed
    return table


def digests(files: Sequence[str]) -> list[str]:
    """As the survey gives them, with no decoding. Empty for a file that cannot be read."""
    return [digest for chunk in map_chunks(_digests, files, "Reading") for digest in chunk]


def _digests(files: Sequence[str]) -> list[str]:
    found = [""] * len(files)
    for index, path in enumerate(files):
        with suppress(OSError):
            found[index] = _digest(path)
    return found


def _digest(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _look_at(files: Sequence[str]) -> tuple[pa.Table, duplicates.Signatures]:
    rows, side = [], duplicates.THUMBNAIL_SIDE
    thumbnails = np.zeros((len(files), side, side, 3), np.uint8)
    for index, path in enumerate(files):
        try:
            image = open_image(path, 4 * side)
            thumbnails[index] = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))
            rows.append((_digest(path), *image.info["size"], None))
        except Exception as error:
            rows.append(("", 0, 0, cause_of(error, path)))
    return pa.table(list(map(list, zip(*rows, strict=True))), schema=_SCHEMA), duplicates.signatures(thumbnails)
