"""The regularizers. Each module here holds the method of its name, and is imported when a config names it."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

from raytune_reg.errors import UserError, did_you_mean

if TYPE_CHECKING:
    from raytune_reg.methods.base import Method


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.name != "base"]


def find(name: str) -> type["Method"]:
    if name not in names():
        hint = did_you_mean(name.lower(), names()) or f" Known: {', '.join(names())}."
        raise UserError(f"methods.{name}: unknown method.{hint}")
    return importlib.import_module(f"{__name__}.{name}").METHOD
