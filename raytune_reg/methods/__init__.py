"""The regularization methods, and the registry that finds them by name.

Each shipped method is the module of its name, which assigns its class to `METHOD`. Listing the names imports
none of these modules, and so no torch.
"""

import importlib
import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from raytune_reg.errors import UserError, did_you_mean
from raytune_reg.methods.settings import LOSS, MethodSettings

if TYPE_CHECKING:
    from raytune_reg.methods.base import Method

_M = TypeVar("_M", bound=type["Method"])

_SHIPPED = sorted({module.name for module in pkgutil.iter_modules(__path__)} - {"base", "settings"})

registered: dict[str, type["Method"]] = {}
"""The user's own methods. Only Python code can add one, so a config file can never import foreign code."""


def register_method(name: str) -> Callable[[_M], _M]:
    """Return a class decorator that makes a method available to configs as `methods.NAME`."""
    if name in _SHIPPED or not name.isidentifier():
        raise UserError(f"'{name}' cannot name a method: it must be an identifier that no shipped method has.")

    def register(method: _M) -> _M:
        registered[name] = method
        return method

    return register


def names() -> list[str]:
    """Return the names of the shipped methods, followed by those of the user's own."""
    return [*_SHIPPED, *registered]


def check_name(name: str) -> None:
    """Raise a `UserError` unless there is a method of this name."""
    if name not in names():
        hint = did_you_mean(name.lower(), names()) or f" Known: {', '.join(names())}."
        raise UserError(f"methods.{name}: unknown method.{hint}")


def find(name: str) -> type["Method"]:
    """Return a method's class. This imports torch."""
    check_name(name)
    if name in registered:
        return registered[name]
    return importlib.import_module(f"{__name__}.{name}").METHOD


def settings_of(name: str) -> type[MethodSettings]:
    """Return a method's settings class. This imports torch."""
    return find(name).Settings


def decisions(name: str) -> set[str]:
    """Return what a method decides, which no other method in the same config may decide too."""
    method = find(name)
    decided = set(method.Settings.decides)
    if method.has_criterion():
        decided.add(LOSS)
    return decided
