"""Reads named columns from a CSV or TSV file, whatever its delimiter and encoding. Every cell stays a string."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from raytune_reg.data.folders import IMAGE_SUFFIXES
from raytune_reg.errors import UserError, some_of
from raytune_reg.text import read_text

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 30
_IMAGE_NAME = re.compile("|".join(map(re.escape, IMAGE_SUFFIXES)), re.IGNORECASE)

Row = tuple[int, dict[str, str]]
"""A row's number, as a spreadsheet shows it, and its cells by role."""


@dataclass(frozen=True)
class Column:
    """Describes a column to look for in a table's header."""

    names: Sequence[str]
    """The accepted headers, best first. Headers in one string, separated by spaces, are equally good."""
    required: bool = True
    hint: str = ""
    exact: str | None = None
    """A header that is matched literally first, because headers such as C++ and C# have the same `header_key`."""
    free_text: bool = False
    """Whether the cells may span several lines."""


@dataclass(frozen=True)
class Preview:
    """A table's header and cells, from which its columns are chosen."""

    header: list[str]
    cells: Callable[[int], list[str]]
    """Returns the cells of the column at a position."""
    holds_images: bool = False


def find_columns(header: Sequence[str], wanted: Mapping[str, Column], source: object) -> dict[str, int]:
    """Return the position of each role's column. Raise a `UserError` if one is ambiguous, or required and missing."""
    found = {}
    for role, column in wanted.items():
        matching = matches(header, column)
        if len(matching) > 1:
            names = some_of([header[index] for index in matching])
            raise UserError(f"{source}: any of {names} could be the {role} column.{column.hint}")
        if matching:
            found[role] = matching[0]
        elif column.required:
            raise UserError(
                f"{source}: no header names the {role} column; found {some_of(header, 12) or 'none'}.{column.hint}"
            )
    return found


def preview(path: Path, likely: Mapping[str, Column]) -> Preview:
    with _opened(path) as text:
        delimiter, header_row, header = _find_header(text, likely)

    @cache
    def rows() -> list[list[str]]:
        with _opened(path) as text:
            return [cells for _, cells in itertools.islice(_parse(text, delimiter), header_row, None)]

    return Preview(header, lambda index: [cells[index] for cells in rows() if index < len(cells)])


def read_rows(path: Path, wanted: Mapping[str, Column]) -> Iterator[Row]:
    """Yield the rows of a CSV or TSV file, skipping empty rows and any above the header."""
    with _opened(path) as text:
        delimiter, header_row, header = _find_header(text, wanted)
        columns = find_columns(header, wanted, path)
        text_roles = [role for role in columns if wanted[role].free_text]
        quoting = _quoting_of_texts(path, text, delimiter) if text_roles else csv.QUOTE_MINIMAL
        for number, cells in itertools.islice(_parse(text, delimiter, quoting=quoting), header_row, None):
            row = {role: cells[index] if index < len(cells) else "" for role, index in columns.items()}
            # An image's name after a line break means that an open quote has swallowed the next row.
            swallowed = not text_roles and any(
                _IMAGE_NAME.search(cell.partition("\n")[2]) for cell in cells if "\n" in cell
            )
            if any("\n" in cell for role, cell in row.items() if role not in text_roles) or swallowed:
                raise UserError(f"{path}, row {number}: a cell runs over several lines. Is a quote left open?")
            if any(cells[len(header) :]):
                raise UserError(
                    f"{path}, row {number}: has more cells than the header. Quote any cell that holds {delimiter!r}."
                )
            # Keep rows with an empty text, so that predictions line up. Concatenated tables repeat the header.
            if (cells if text_roles else any(row.values())) and cells != header:
                yield number, row


@contextmanager
def _opened(path: Path) -> Iterator[str]:
    text = read_text(path)
    if "\0" in text:
        raise UserError(f"{path}: is not a text table. Save it as CSV.")
    try:
        yield text
    except csv.Error as error:
        raise UserError(f"{path}: not a valid table: {error}. Is a quote left open?") from None


def tidy(cell: str) -> str:
    """Strip spaces and invisible characters from the ends of a cell, and normalize its accents."""
    return unicodedata.normalize("NFC", cell.strip().strip("\ufeff\u200b"))


def header_key(name: str) -> str:
    """Reduce a header to lower-case letters and digits, for comparison."""
    return re.sub(r"[\W_]+", "", tidy(name).casefold())


def matches(header: Sequence[str], column: Column) -> list[int]:
    """Return the positions of the headers that best match a column."""
    if column.exact in header:
        return [index for index, name in enumerate(header) if name == column.exact]
    keys = list(map(header_key, header))
    tiers = ([index for index, key in enumerate(keys) if key in tier.split()] for tier in column.names)
    return next(filter(None, tiers), [])


def _parse(text: str, delimiter: str, **dialect: Any) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, **dialect)
    return ((number, list(map(tidy, cells))) for number, cells in enumerate(reader, 1))


def _quoting_of_texts(path: Path, text: str, delimiter: str) -> int:
    """Choose the quoting mode for a table of texts, or raise a `UserError` if a quote is left open.

    A text may contain line breaks, so only the rest of the file shows whether a quote has swallowed rows.
    """
    if not any("\n" in cell for _, cells in _parse(text, delimiter) for cell in cells):
        return csv.QUOTE_MINIMAL
    widths = (len(cells) for _, cells in _parse(text, delimiter, quoting=csv.QUOTE_NONE) if cells)
    if delimiter == "\t" and len(set(widths)) == 1:  # each line is a whole row, so quotes are part of the text
        return csv.QUOTE_NONE
    number = 0
    try:
        for number, _ in _parse(text, delimiter, strict=True):  # noqa: B007
            pass
    except csv.Error:
        raise UserError(
            f"{path}, row {number + 1}: a quote does not end with its cell. Is a quote left open?"
        ) from None
    return csv.QUOTE_MINIMAL


def _find_header(text: str, wanted: Mapping[str, Column]) -> tuple[str, int, list[str]]:
    """Return the delimiter, number and cells of the first row that names the most wanted columns.

    If no row names any, take the first of the widest rows.
    """
    candidates = [
        (delimiter, number, cells)
        for delimiter in _DELIMITERS
        for number, cells in itertools.islice(_parse(text, delimiter), _MAX_TITLE_ROWS)
    ]

    def score(candidate: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        _, number, cells = candidate
        named = sum(bool(matches(cells, column)) for column in wanted.values())
        return named, 0 if named else len(cells), -number

    return max(candidates, key=score, default=(",", 0, []))
