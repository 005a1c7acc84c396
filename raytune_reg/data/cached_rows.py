"""Fills a new cache entry with rows from earlier entries, so that only new rows are computed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from raytune_reg.data import cache

_Row = TypeVar("_Row")

_KEYS = "keys.txt"


def save_keys(folder: Path, keys: Iterable[str]) -> None:
    """Store a key for each row of an entry, by which `get` finds the row. A row with an empty key is never reused."""
    (folder / _KEYS).write_text("".join(f"{key}\n" for key in keys))


def get(
    kind: str,
    keys: Sequence[str],
    load: Callable[[Path], Iterable[_Row]],
    compute: Callable[[list[int]], Iterator[_Row]],
) -> Iterator[_Row]:
    """Yield a row for each key, taken from an earlier entry of this kind where possible.

    `load` reads all rows of an entry. `compute` receives the positions of the keys that no entry has, and yields their
    rows. The earlier entries are not held, so that the new entry can take their place in a full cache.
    """
    wanted, found = set(keys) - {""}, dict[str, _Row]()
    for folder in cache.entries(kind):
        if not wanted:
            break
        with suppress(FileNotFoundError):  # another process has evicted it
            stored = (folder / _KEYS).read_text().splitlines()
            if not wanted.isdisjoint(stored):
                found |= {key: row for key, row in zip(stored, load(folder), strict=True) if key in wanted}
                wanted.difference_update(stored)
    computed = compute([position for position, key in enumerate(keys) if key not in found])
    return (found[key] if key in found else next(computed) for key in keys)
