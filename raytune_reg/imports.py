"""Imports the user's own files by path."""

import importlib
import sys
from pathlib import Path

from raytune_reg.errors import UserError


def import_file(typed: str) -> None:
    """Import a Python file as a module of its own name. It can import the files beside it."""
    file = Path(typed).expanduser().resolve()
    if not file.is_file() or file.suffix != ".py" or not file.stem.isidentifier():
        raise UserError(f"--import {typed}: should be a Python file with a name such as my_model.py.")
    sys.path.append(str(file.parent))
    if Path(importlib.import_module(file.stem).__file__ or "").resolve() != file:
        raise UserError(f"--import {typed}: an installed module has the name '{file.stem}'. Rename the file.")
