"""Imports heavy libraries quickly, and the user's own files by path."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from raytune_reg.errors import UserError


@contextmanager
def quickly() -> Iterator[None]:
    """Pause the garbage collector, which would repeatedly scan the many objects that torch, timm and Ray create."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def import_file(typed: str) -> None:
    """Import a Python file as a module of its own name. It can import the files beside it."""
    file = Path(typed).expanduser().resolve()
    if not file.is_file() or file.suffix != ".py" or not file.stem.isidentifier():
        raise UserError(f"--import {typed}: should be a Python file with a name such as my_model.py.")
    sys.path.append(str(file.parent))
    if Path(importlib.import_module(file.stem).__file__ or "").resolve() != file:
        raise UserError(f"--import {typed}: an installed module has the name '{file.stem}'. Rename the file.")
