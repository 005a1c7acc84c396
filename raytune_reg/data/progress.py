"""Progress bars for terminals and notebooks."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm import TqdmWarning

with warnings.catch_warnings():
    # In a notebook without ipywidgets, tqdm warns and then falls back to a text bar, which works well.
    warnings.simplefilter("ignore", TqdmWarning)
    from tqdm.auto import tqdm

_Item = TypeVar("_Item")

_hidden = ContextVar("progress_hidden", default=False)


def progress_bar(iterable: Iterable[_Item] | None, description: str, total: int | None = None) -> "tqdm[_Item]":
    """Wrap an iterable in a bar that appears after two seconds, on a terminal or in a notebook only.

    Pass None as the iterable to advance the bar with its `update` method instead.
    """
    in_notebook = "ipykernel" in sys.modules
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    shown = (in_notebook or on_terminal) and not _hidden.get()
    return tqdm(iterable, desc=description, total=total, leave=False, delay=2, disable=not shown)


@contextmanager
def hidden_progress(hide: bool) -> Iterator[None]:
    """Hide the bars that start inside the block if `hide` is true. An inner block cannot show them again."""
    token = _hidden.set(hide or _hidden.get())
    try:
        yield
    finally:
        _hidden.reset(token)
