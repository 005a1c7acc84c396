"""Reads Parquet tables that hold paths or, as Hugging Face data sets do, the images themselves."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from raytune_reg.data import cache, label_sets
from raytune_reg.data.tables import spreadsheets
from raytune_reg.data.tables.label_tables import split_from_name
from raytune_reg.data.tables.spreadsheets import Column, Preview, Row
from raytune_reg.errors import UserError, first_line, some_of

_ROOT = b"raytune_reg.root"
_FRAME = "frame.parquet"
_BYTES = (pa.binary(), pa.large_binary())


def store_frame(frame: Any) -> Path:
    """Save an Arrow table or a pandas frame in the cache, and return the Parquet file.

    The file records the working directory, which its paths are relative to.
    """
    frame = frame.to_frame("text") if isinstance(frame, pd.Series) else frame
    if isinstance(frame, pd.DataFrame):
        frame = frame.reset_index(drop=not frame.index.name or frame.index.name in frame)
        frame = pa.table([_as_arrow(column) for _, column in frame.items()], list(map(str, frame)))
    if not isinstance(frame, pa.Table):
        raise UserError(f"data: should be a path, an Arrow table or a pandas frame, not {type(frame).__name__}.")
    sink, metadata = pa.BufferOutputStream(), {**(frame.schema.metadata or {}), _ROOT: os.fsencode(Path.cwd())}
    with _as_user_error("data"):
        pq.write_table(frame.replace_schema_metadata(metadata), sink)
    content = sink.getvalue()
    folder = cache.entry("frame", hashlib.sha256(content).digest(), lambda new: (new / _FRAME).write_bytes(content))
    return folder / _FRAME


def preview(shard: Path) -> Preview:
    with _as_user_error(shard):
        schema = pq.read_schema(shard)

    def cells(index: int) -> list[str]:
        kind = schema.field(index).type
        with _as_user_error(shard):
            return [] if pa.types.is_nested(kind) or kind in _BYTES else _cells(pq.ParquetFile(shard), index)

    return Preview(schema.names, cells, any(_is_image(field) or field.type in _BYTES for field in schema))


def read_shards(base: Path, shards: list[str], wanted: Mapping[str, Column]) -> tuple[Path | None, list[Row]]:
    """Return the folder that the paths start from (None for the tables' own folder) and the rows.

    Images stored in the tables are unpacked into the cache.
    """
    with _as_user_error(base / shards[0]):
        schema = pq.read_schema(base / shards[0])
    image_columns = [field.name for field in schema if _is_image(field) and "path" in wanted]
    if len(image_columns) != 1 and "path" in wanted:
        column = schema.field(
            spreadsheets.find_columns(schema.names, {"path": wanted["path"]}, base / shards[0])["path"]
        )
        image_columns = [column.name] if column.name in image_columns or column.type in _BYTES else []
    others = {role: wanted[role] for role in wanted if role != "path" or not image_columns}
    rows = []
    for name, split in zip(shards, _splits_by_name(base, shards), strict=True):
        with _as_user_error(base / name):
            for number, row in _rows(base / name, others):
                if image_columns or "text" in row or any(row.values()):
                    unpacked = {"path": f"{name}/{number - 1:07}"} if image_columns else {}
                    rows.append((number, {"split": split, **unpacked, **row}))
    if not image_columns:
        root = (schema.metadata or {}).get(_ROOT)
        return Path(os.fsdecode(root)) if root else None, rows
    key = base, image_columns, [(name, cache.stamp(base / name)) for name in shards]
    return cache.entry("unpacked", key, partial(_unpack, base, shards, image_columns[0])), rows


@contextmanager
def _as_user_error(source: object) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, KeyError) as error:
        raise UserError(f"{source}: cannot use this table: {first_line(error)}") from None


def _is_image(field: pa.Field) -> bool:
    """Return whether a column is a Hugging Face image: a struct with a `bytes` field, under any name."""
    return pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0


def _as_arrow(column: pd.Series) -> pa.Array:
    """Convert a pandas column to Arrow. Paths and mixed values become strings."""
    holds_images = column.map(
        lambda cell: isinstance(cell, bytes) or (isinstance(cell, dict) and "bytes" in cell)
    ).all()
    if holds_images or column.dtype != object:
        return pa.array(column, from_pandas=True)
    lists = column.dropna().map(lambda cell: isinstance(cell, list | tuple | set | np.ndarray))
    return pa.array(column.map(_as_texts if len(lists) and lists.all() else str, "ignore"), from_pandas=True)


def _as_texts(cells: Iterable[Any]) -> list[str]:
    return [str(cell if isinstance(cell, str) or cell not in (0, 1) else int(cell)) for cell in cells]


def _splits_by_name(base: Path, shards: list[str]) -> list[str]:
    """Return each shard's split, from a name such as train-00000-of-00002.parquet or else from the nearest folder."""
    splits = [next(filter(None, map(split_from_name, name.split("/")[::-1])), "") for name in shards]
    if len(shards) > 1 and any(splits) and not all(splits):
        unclear = some_of([name for name, split in zip(shards, splits, strict=True) if not split])
        raise UserError(f"{base}: the name of {unclear} does not say train, val or test. Rename it or move it away.")
    return splits if len(shards) > 1 else [""]


def _rows(shard: Path, wanted: Mapping[str, Column]) -> Iterator[Row]:
    file = pq.ParquetFile(shard)
    found = spreadsheets.find_columns(file.schema_arrow.names, wanted, shard)
    columns = {role: _cells(file, index) for role, index in found.items()}
    return (
        (index + 1, {role: cells[index] for role, cells in columns.items()}) for index in range(file.metadata.num_rows)
    )


def _cells(file: pq.ParquetFile, index: int) -> list[str]:
    """Return a column as a spreadsheet would hold it: names for Hugging Face's class indices, and `A|B` for a list."""
    schema, values = file.schema_arrow, file.read([file.schema_arrow.names[index]])[0]
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    feature = features.get(schema.names[index], {})
    feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
    names = {str(number): name for number, name in enumerate(feature.get("names", []))}

    def as_name(cell: str | None) -> str:
        return spreadsheets.tidy(names.get(cell or "", "") if names else cell or "")  # -1 means unlabelled

    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        sets = values.cast(pa.large_list(pa.string())).to_pylist()
        lists = [list(map(as_name, cells)) for cells in sets if cells is not None]
        # A trailing bar marks the cell as a set, even if it has a single label.
        end = label_sets.SEPARATOR if any(len(each) != 1 for each in lists) else ""
        labels = (label if label_sets.is_no_finding(label) else label + end for label in label_sets.from_lists(lists))
        return ["" if cells is None else next(labels) for cells in sets]
    missing, cells = values.is_null(nan_is_null=True).to_pylist(), values.cast(pa.string()).to_pylist()
    return ["" if gap else as_name(cell) for cell, gap in zip(cells, missing, strict=True)]


def _unpack(base: Path, shards: list[str], column: str, folder: Path) -> None:
    for name in shards:
        (folder / name).mkdir(parents=True)
        with _as_user_error(base / name):
            batches = pq.ParquetFile(base / name).iter_batches(64, columns=[column])
            for index, cell in enumerate(cell for batch in batches for cell in batch[0].to_pylist()):
                image, file = cell if isinstance(cell, dict) else {"bytes": cell}, folder / name / f"{index:07}"
                if not image["bytes"] and image.get("path"):  # a data set built from local files stores only paths
                    file.symlink_to((base / name).parent / image["path"])
                else:
                    file.write_bytes(image["bytes"] or b"")
