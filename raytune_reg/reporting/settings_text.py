"""A trial's searched settings as people read them: `radius=0.3`, `gce(q=0.5)`, `sefar`, and nothing for what is off."""

from typing import Any

from raytune_reg.config.distributions import Choice, Params, Range
from raytune_reg.config.schema import is_off
from raytune_reg.config.space import Space


def short_names(space: Space) -> dict[str, str]:
    """Name each searched key by its last part, or by its last two where that is ambiguous."""
    parts = {key: key.split(".") for key in space.searched_keys}
    ends = [each[-1] for each in parts.values()]
    return {key: ".".join(each[-1:] if ends.count(each[-1]) == 1 else each[-2:]) for key, each in parts.items()}


def cells(space: Space, params: Params) -> dict[str, str]:
    """Return the text of each value, by its key."""
    return {each.key: _cell(each, params[each.name]) for each in space.dimensions if each.name in params}


def phrases(space: Space, params: Params) -> dict[str, str]:
    """Return each value with its name, by its key. A method that is switched on needs no other name."""
    names, found = short_names(space), {}
    for key, cell in cells(space, params).items():
        names_itself = key.split(".")[0] == "methods" and key.count(".") < 2
        found[key] = cell if names_itself or not cell else f"{names[key]}={cell}"
    return found


def _cell(dimension: Range | Choice, param: float) -> str:
    if isinstance(dimension, Range):
        return _value(param)
    option = dimension.options[int(param)]
    match dimension.key.split("."):
        case ["methods"]:
            return " + ".join(filter(None, (_method(name, block) for name, block in (option or {}).items())))
        case ["methods", name]:
            return _method(name, option)
    return "" if option is None else _value(option)


def _method(name: str, block: Any) -> str:
    if is_off(block) or isinstance(block, Choice):  # a choice has a cell of its own
        return ""
    arguments = _value(block) if isinstance(block, dict) else ""
    return f"{name}({arguments})" if arguments else name


def _value(value: Any) -> str:
    if isinstance(value, dict):
        fixed = {name: each for name, each in value.items() if not isinstance(each, Range | Choice | None)}
        return ", ".join(f"{name}={_value(each)}" for name, each in fixed.items())
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.3g}" if isinstance(value, float) else str(value)
