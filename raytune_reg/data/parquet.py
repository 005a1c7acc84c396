"""Parquet tables: of paths, or with the images inside as Hugging Face data sets ship them."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from raytune_reg.data import cache, spreadsheets
from raytune_reg.data.folders import split_in
from raytune_reg.data.spreadsheets import Column, Row
from raytune_reg.errors import UserError, first_line

_ROOT = b"raytune_reg.root"


def store_frame(frame: Any) -> Path:
    """An Arrow table or a pandas frame, as a file in the cache. Its paths start from the working directory."""
    try:
        if not isinstance(frame, pa.Table):
            plain = frame.map(lambda cell: os.fspath(cell) if isinstance(cell, os.PathLike) else cell)
            frame = pa.Table.from_pandas(plain, preserve_index=False)
    except (AttributeError, ValueError, pa.ArrowException) as error:
        raise UserError(f"data: should be a path, an Arrow table or a pandas frame: {first_line(error)}") from None
    sink = pa.BufferOutputStream()
    pq.write_table(
        frame.replace_schema_metadata({**(frame.schema.metadata or {}), _ROOT: os.fsencode(Path.cwd())}), sink
    )
    content = sink.getvalue()
    folder = cache.entry(
        "frame", hashlib.sha256(content).digest(), lambda new: (new / "table.parquet").write_bytes(content)
    )
    return folder / "table.parquet"


def read_shards(base: Path, shards: list[str], wanted: Mapping[str, Column]) -> tuple[Path | None, list[Row]]:
    """The rows, and the folder that their paths start from, if it is not the tables' own."""
    try:
        schema = pq.read_schema(base / shards[0])
        inside = [field.name for field in schema if _holds_images(field.type)]
        if not inside:
            root = (schema.metadata or {}).get(_ROOT)
            return root and Path(os.fsdecode(root)), [
                row for name in shards for row in _rows(base, name, wanted, shards)
            ]
        column = inside[spreadsheets.find_columns(inside, {"path": wanted["path"]}, base)["path"] if inside[1:] else 0]
        others = {role: wanted[role] for role in wanted if role != "path"}
        key = column, [(name, cache.stamp(base / name)) for name in shards], base
        root = cache.entry("unpacked", key, partial(_unpack, base, shards, column))
        return root, [
            (number, row | {"path": f"{name}/{number - 1:07}"})
            for name in shards
            for number, row in _rows(base, name, others, shards, keep_empty=True)
        ]
    except pa.ArrowException as error:
        raise UserError(f"{base / shards[0]}: cannot read this Parquet table: {first_line(error)}") from None


def _holds_images(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary()) or (pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0)


def _rows(
    base: Path, name: str, wanted: Mapping[str, Column], shards: list[str], *, keep_empty: bool = False
) -> Iterator[Row]:
    file = pq.ParquetFile(base / name)
    schema = file.schema_arrow
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    columns = {}
    for role, index in spreadsheets.find_columns(schema.names, wanted, base / name).items():
        cells = file.read([schema.names[index]])[0].cast(pa.string()).to_pylist()
        if names := features.get(schema.names[index], {}).get("names"):  # and -1 for no label
            cells = list(map({str(number): label for number, label in enumerate(names)}.get, cells))
        columns[role] = [spreadsheets.tidy(cell or "") for cell in cells]
    # Among several files, each one's name gives its split: data/train-00000-of-00002.parquet.
    named = {"split": split} if len(shards) > 1 and (split := split_in(name)) else {}
    for index in range(file.metadata.num_rows):
        row = {role: cells[index] for role, cells in columns.items()}
        if keep_empty or any(row.values()):
            yield index + 1, named | row


def _unpack(base: Path, shards: list[str], column: str, folder: Path) -> None:
    for name in shards:
        (folder / name).mkdir(parents=True)
        batches = pq.ParquetFile(base / name).iter_batches(64, columns=[column])
        for index, cell in enumerate(cell for batch in batches for cell in batch[0].to_pylist()):
            (folder / name / f"{index:07}").write_bytes((cell["bytes"] if isinstance(cell, dict) else cell) or b"")
