"""The distributions that a search draws config values from: ranges and choices."""

import json
import math
from dataclasses import dataclass
from typing import Any

from raytune_reg.errors import UserError

KINDS = ("choice", "uniform", "loguniform", "int", "logint")

Params = dict[str, float]
"""A point in a space: for each dimension's name, a number in its range or the index of an option."""


@dataclass(frozen=True)
class Dimension:
    key: str
    conditions: Params
    """The options that enclosing choices must take for this key to exist."""
    default: float

    @property
    def name(self) -> str:
        """A unique name. The key alone is not one, because two blocks of a choice may hold the same key."""
        return self.key + "".join(f"[{option}]" for option in self.conditions.values())

    def is_under(self, block: str) -> bool:
        return f"{self.key}.".startswith(f"{block}.")


@dataclass(frozen=True)
class Range(Dimension):
    low: float
    high: float
    log: bool
    whole: bool

    def at(self, position: float) -> float:
        """Return the value at a position from 0 to 1."""
        if self.log:
            value = self.low * (self.high / self.low) ** position
        else:
            value = self.low + (self.high - self.low) * position
        return round(value) if self.whole else min(max(value, self.low), self.high)

    def param_for(self, value: Any) -> float | None:
        return value if _is_number(value, self.whole) and self.low <= value <= self.high else None

    def samples(self) -> list[float]:
        # The irrational position catches a float range on a key that takes whole numbers.
        return [self.low, self.high, self.at(1 / math.pi)]


@dataclass(frozen=True)
class Choice(Dimension):
    options: list[Any]
    labels: list[str | float | bool]
    """What tables show for each option."""

    def at(self, position: float) -> float:
        return int(position * len(self.options))

    def param_for(self, value: Any) -> float | None:
        return self.options.index(value) if value in self.options else None

    def samples(self) -> list[float]:
        return list(range(len(self.options)))


def kind_of(node: Any) -> str | None:
    return next((kind for kind in KINDS if kind in node), None) if isinstance(node, dict) else None


def parse_range(node: dict[str, Any], kind: str, key: str, conditions: Params, usual: Any) -> Range:
    """Parse a range. Without a `default`, trial 0 takes the key's usual value if it is in range, or else the middle."""
    log, whole = kind.startswith("log"), kind.endswith("int")
    ends = node[kind]
    if not (isinstance(ends, list) and len(ends) == 2 and all(_is_number(end, whole) for end in ends)):
        numbers = "whole numbers" if whole else "numbers"
        raise UserError(f"{key}: {kind} takes [low, high], two {numbers}, not {ends!r}.")
    low, high = ends
    if low > high or (log and low <= 0):
        rule = "0 < low <= high" if log else "low <= high"
        raise UserError(f"{key}: {kind} needs {rule}, not {ends!r}.")
    default = node.get("default", usual)
    if not (_is_number(default, whole) and low <= default <= high):
        if "default" in node:
            raise UserError(f"{key}: the default {default!r} is not in the range {ends!r}.")
        default = Range(key, conditions, low, low, high, log, whole).at(0.5)
    return Range(key, conditions, default, low, high, log, whole)


def default_option(node: dict[str, Any], key: str, usual: Any) -> int:
    """Return the index of the node's `default`, or else of the key's usual value if it is an option, or else 0."""
    options = node["choice"]
    if not isinstance(options, list) or not options:
        raise UserError(f"{key}: choice takes a list of options, not {options!r}.")
    if "default" in node:
        if node["default"] not in options:
            raise UserError(f"{key}: the default {node['default']!r} is not one of the options.")
        return options.index(node["default"])
    return options.index(usual) if usual is not None and usual in options else 0


def label_options(options: list[Any]) -> list[str | float | bool]:
    """Label the options as text, unless all are numbers or all are booleans, so that their column has one type."""
    if all(_is_number(option, False) for option in options) or all(isinstance(o, bool) for o in options):
        return options
    labels = [_label(option) for option in options]
    return [f"{label} #{i + 1}" if labels.count(label) > 1 else label for i, label in enumerate(labels)]


def _label(option: Any) -> str:
    if isinstance(option, dict):
        return "+".join(map(str, option)) or "defaults"
    return option if isinstance(option, str) else json.dumps(option, default=str)


def _is_number(value: Any, whole: bool) -> bool:
    return type(value) in ((int,) if whole else (int, float)) and abs(value) < (2**63 if type(value) is int else 1e300)
