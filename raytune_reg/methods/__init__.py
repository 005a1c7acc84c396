"""The regularizers. Each module here holds the method of its name, and is imported when a trial needs it."""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from raytune_reg.errors import UserError, did_you_mean
from raytune_reg.methods.settings import LOSS, SHIPPED, MethodSettings

if TYPE_CHECKING:
    from raytune_reg.methods.base import Method

_M = TypeVar("_M", bound=type["Method"])

registered: dict[str, type["Method"]] = {}
"""Users' own. Only Python code can add one: a config names a method, and never imports it."""


def register_method(name: str) -> Callable[[_M], _M]:
    """A class decorator that makes a method available to configs, as `methods.NAME`."""
    if name in SHIPPED or not name.isidentifier():
        raise UserError(f"'{name}' cannot name a method: it must be an identifier that no shipped method has.")

    def register(method: _M) -> _M:
        registered[name] = method
        return method

    return register


def names() -> list[str]:
    return [*SHIPPED, *registered]


def check_name(name: str) -> None:
    if name not in names():
        hint = did_you_mean(name.lower(), names()) or f" Known: {', '.join(names())}."
        raise UserError(f"methods.{name}: unknown method.{hint}")


def settings_of(name: str) -> type[MethodSettings]:
    return registered[name].Settings if name in registered else SHIPPED[name]


def decisions(name: str) -> set[str]:
    return {*settings_of(name).decides, *([LOSS] if name in registered and registered[name].has_criterion() else [])}


def find(name: str) -> type["Method"]:
    return registered.get(name) or importlib.import_module(f"{__name__}.{name}").METHOD
