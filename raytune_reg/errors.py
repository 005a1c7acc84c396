"""Errors that are shown as a message, with no traceback."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(ValueError):
    """A mistake in what the user gave. The message names the file, key or class."""


class SearchFailed(RuntimeError):
    """No trial produced a model."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known word, or "" if none is close."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Quote the first few names and count the rest, as in `'a', 'b' and 3 more`."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f"'{name}'" for name in names[:most]) + more


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message, and also the second if the first ends with a colon."""
    first, *rest = str(error).strip().splitlines() or [type(error).__name__]
    return f"{first} {rest[0].strip()}" if rest and first.endswith(":") else first
