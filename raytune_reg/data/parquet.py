"""Parquet tables: of paths, or with the images inside as Hugging Face data sets ship them."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from raytune_reg.data import cache, spreadsheets
from raytune_reg.data.label_tables import split_named
from raytune_reg.data.spreadsheets import Column, Row
from raytune_reg.errors import UserError, first_line, some_of

_ROOT = b"raytune_reg.root"
_FRAME = "frame.parquet"


def store_frame(frame: Any) -> Path:
    """An Arrow table or a pandas frame, as a file in the cache. Its paths start from the working directory."""
    if isinstance(frame, pd.DataFrame):
        frame = frame.reset_index(drop=not frame.index.name or frame.index.name in frame)
        frame = pa.table([_as_arrow(column) for _, column in frame.items()], list(map(str, frame)))
    if not isinstance(frame, pa.Table):
        raise UserError(f"data: should be a path, an Arrow table or a pandas frame, not {type(frame).__name__}.")
    sink, metadata = pa.BufferOutputStream(), {**(frame.schema.metadata or {}), _ROOT: os.fsencode(Path.cwd())}
    with _explained("data"):
        pq.write_table(frame.replace_schema_metadata(metadata), sink)
    content = sink.getvalue()
    return (
        cache.entry("frame", hashlib.sha256(content).digest(), lambda new: (new / _FRAME).write_bytes(content)) / _FRAME
    )


def read_shards(base: Path, shards: list[str], wanted: Mapping[str, Column]) -> tuple[Path | None, list[Row]]:
    """The rows, and the folder that their paths start from, if it is not the tables' own."""
    with _explained(base / shards[0]):
        schema = pq.read_schema(base / shards[0])
    # A struct with bytes is Hugging Face's image, whatever its name and the columns beside it.
    inside = [f.name for f in schema if pa.types.is_struct(f.type) and f.type.get_field_index("bytes") >= 0]
    if len(inside) != 1:
        column = schema.field(
            spreadsheets.find_columns(schema.names, {"path": wanted["path"]}, base / shards[0])["path"]
        )
        inside = [column.name] * (column.name in inside or column.type in (pa.binary(), pa.large_binary()))
    others = {role: wanted[role] for role in wanted if role != "path" or not inside}
    rows = []
    for name, split in zip(shards, _splits_by_name(base, shards), strict=True):
        with _explained(base / name):
            for number, row in _rows(base / name, others):
                if inside or any(row.values()):
                    rows.append((number, {"split": split, "path": f"{name}/{number - 1:07}"} | row))
    if not inside:
        root = (schema.metadata or {}).get(_ROOT)
        return Path(os.fsdecode(root)) if root else None, rows
    key = base, inside, [(name, cache.stamp(base / name)) for name in shards]
    return cache.entry("unpacked", key, partial(_unpack, base, shards, inside[0])), rows


@contextmanager
def _explained(source: object) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, KeyError) as error:
        raise UserError(f"{source}: cannot use this table: {first_line(error)}") from None


def _as_arrow(column: pd.Series) -> pa.Array:
    """Paths and mixed values become text."""
    kept = column.map(lambda cell: isinstance(cell, bytes) or (isinstance(cell, dict) and "bytes" in cell)).all()
    return pa.array(column if kept or column.dtype != object else column.map(str, na_action="ignore"), from_pandas=True)


def _splits_by_name(base: Path, shards: list[str]) -> list[str]:
    """From data/train-00000-of-00002.parquet, or else from the nearest folder's name."""
    splits = [next(filter(None, map(split_named, name.split("/")[::-1])), "") for name in shards]
    if len(shards) > 1 and any(splits) and not all(splits):
        unclear = some_of([name for name, split in zip(shards, splits, strict=True) if not split])
        raise UserError(f"{base}: the name of {unclear} does not say train, val or test. Rename it or move it away.")
    return splits if len(shards) > 1 else [""]


def _rows(shard: Path, wanted: Mapping[str, Column]) -> Iterator[Row]:
    file = pq.ParquetFile(shard)
    schema = file.schema_arrow
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    columns = {}
    for role, index in spreadsheets.find_columns(schema.names, wanted, shard).items():
        values = file.read([schema.names[index]])[0]
        cells = values.cast(pa.string()).to_pylist()
        if names := features.get(schema.names[index], {}).get("names"):  # and -1 for no label
            cells = list(map({str(number): label for number, label in enumerate(names)}.get, cells))
        missing = values.is_null(nan_is_null=True).to_pylist()
        columns[role] = [spreadsheets.tidy("" if gap else cell or "") for cell, gap in zip(cells, missing, strict=True)]
    return (
        (index + 1, {role: cells[index] for role, cells in columns.items()}) for index in range(file.metadata.num_rows)
    )


def _unpack(base: Path, shards: list[str], column: str, folder: Path) -> None:
    for name in shards:
        (folder / name).mkdir(parents=True)
        with _explained(base / name):
            batches = pq.ParquetFile(base / name).iter_batches(64, columns=[column])
            for index, cell in enumerate(cell for batch in batches for cell in batch[0].to_pylist()):
                image, file = cell if isinstance(cell, dict) else {"bytes": cell}, folder / name / f"{index:07}"
                if not image["bytes"] and image.get("path"):  # as a data set made from local files is saved
                    file.symlink_to((base / name).parent / image["path"])
                else:
                    file.write_bytes(image["bytes"] or b"")
