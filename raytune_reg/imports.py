"""Imports that need care."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from raytune_reg.errors import UserError


@contextmanager
def quickly() -> Iterator[None]:
    """torch, timm and Ray make very many objects, which the garbage collector would search again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def import_file(typed: str) -> None:
    """As a module of its name, which can import the files beside it."""
    file = Path(typed).expanduser().resolve()
    if not file.is_file() or file.suffix != ".py" or not file.stem.isidentifier():
        raise UserError(f"--import {typed}: should be a Python file with a name such as my_model.py.")
    sys.path.append(str(file.parent))
    if Path(importlib.import_module(file.stem).__file__ or "").resolve() != file:
        raise UserError(f"--import {typed}: an installed module has the name '{file.stem}'. Rename the file.")
