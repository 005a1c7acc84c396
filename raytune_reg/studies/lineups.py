"""Named spaces that are run under the same conditions, from flags or from a file."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field

from raytune_reg.config import files
from raytune_reg.config.loading import Source, load_space
from raytune_reg.config.schema import validate
from raytune_reg.config.space import Space
from raytune_reg.errors import UserError
from raytune_reg.settings import Settings


class Row(Settings):
    """A space, with config keys that are set for it alone."""

    space: str | dict[str, Any]
    set: dict[str, Any] = Field(default={})


class Lineup(Settings):
    spaces: dict[str, Any] = Field(default={})
    """A space or a `Row` for each name in the table."""
    set: dict[str, Any] = Field(default={})

    def row(self, name: str) -> Row:
        entry = self.spaces[name]
        return validate(Row, entry if isinstance(entry, dict) else {"space": entry}, f"spaces.{name}.")

    def load(self, overrides: dict[str, Any]) -> dict[str, Space]:
        """Load each space. A row's keys take precedence over the file's, and the overrides over both."""
        loaded = {}
        for name in self.spaces:
            row = self.row(name)
            loaded[name] = load_space(row.space, {**self.set, **row.set, **overrides})
        return loaded


_L = TypeVar("_L", bound=Lineup)


def read_lineup(
    form: type[_L],
    file: Source | None,
    kind: files.Kind,
    spaces: Sequence[Source] | Mapping[str, Source],
    given: dict[str, Any],
) -> _L:
    """Read a lineup. `spaces` and the `given` values take precedence over the file, unless they are None or empty."""
    tree: Any = {}
    if file:
        tree = dict(file) if isinstance(file, Mapping) else files.read_file(file, kind)
    if not isinstance(tree, dict):
        raise UserError(f"{file}: should hold the keys {', '.join(form.model_fields)}.")
    tree |= {key: value for key, value in {**given, "spaces": _named(spaces)}.items() if value or value == 0}
    lineup = validate(form, tree, "")
    if not lineup.spaces:
        raise UserError(f"Nothing to compare: give --space for each space, or --{kind}.")
    if len(set(map(slug, lineup.spaces))) < len(lineup.spaces):
        raise UserError("Two spaces have nearly the same name.")
    return lineup


def check_same_data(spaces: dict[str, Space]) -> None:
    """Refuse spaces whose data settings differ, because their scores could not be compared."""
    (first, reference), *others = ((name, space.default.data.model_dump()) for name, space in spaces.items())
    for name, data in others:
        if key := next((key for key in data if data[key] != reference[key]), None):
            raise UserError(f"data.{key}: differs between {first} and {name}. Give both one value with --set.")


def slug(name: str) -> str:
    """Return a form of the name that is safe as a folder name."""
    return re.sub(r"[^\w.+]+", "-", name.lower()).strip("-.") or "space"


def _named(spaces: Sequence[Source] | Mapping[str, Source]) -> dict[str, Any]:
    """Return a row for each space. Spaces in a list are named after their files."""
    if not isinstance(spaces, Mapping):
        spaces = [spaces] if isinstance(spaces, str | Path) else spaces
        stems = [f"space {i + 1}" if isinstance(s, Mapping) else Path(s).stem for i, s in enumerate(spaces)]
        names = [f"{stem} ({i + 1})" if stems.count(stem) > 1 else stem for i, stem in enumerate(stems)]
        spaces = dict(zip(names, spaces, strict=True))
    return {
        name: {"space": dict(space) if isinstance(space, Mapping) else str(space)} for name, space in spaces.items()
    }
