"""What a comparison is made of: spaces × noise settings × seeds, each combination a cell."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from raytune_reg.config import files
from raytune_reg.config.loading import Source, load_space
from raytune_reg.config.schema import validate
from raytune_reg.config.space import Space
from raytune_reg.errors import UserError
from raytune_reg.settings import Count, Settings

_TEST_FRACTION = 0.2


class Row(Settings):
    space: str | dict[str, Any]
    set: dict[str, Any] = Field(default={})


class Experiment(Settings):
    """The format of an experiment file."""

    spaces: dict[str, Any] = Field(default={})
    """By the name to show: a space, or a `Row`."""
    noise: list[str] = Field(default=[])
    seeds: Count = 3
    set: dict[str, Any] = Field(default={})


@dataclass(frozen=True)
class Cell:
    name: str
    noise: str
    seed: int
    space: Space

    @property
    def folder(self) -> str:
        return f"{_slug(self.name)}/noise-{_slug(self.noise)}/seed-{self.seed}"


def plan_cells(
    spaces: Sequence[Source] | Mapping[str, Source],
    file: Source | None,
    noise: Sequence[str | float],
    seeds: int | None,
    overrides: dict[str, Any],
) -> list[Cell]:
    """Arguments beat the file. Every cell takes its trial budget from the first space."""
    tree = dict(file) if isinstance(file, Mapping) else files.read_file(file, "experiment") if file else {}
    given = {"noise": list(noise), "seeds": seeds, "spaces": _named(spaces)}
    if not isinstance(tree, dict):
        raise UserError(f"{file}: should hold the keys spaces, noise, seeds and set.")
    tree |= {key: value for key, value in given.items() if value or value == 0}
    experiment = validate(Experiment, tree, "")
    rows = {name: _row(name, entry) for name, entry in experiment.spaces.items()}
    if not rows:
        raise UserError("Nothing to compare: give --space for each space, or --experiment.")

    def load(row: Row, fixed: dict[str, Any]) -> Space:
        return load_space(row.space, {**experiment.set, **row.set, **overrides, **fixed})

    first = load(next(iter(rows.values())), {}).default
    shared = {
        "data.test_fraction": first.data.test_fraction or _TEST_FRACTION,  # cut only where there is no test/
        "search.trials": first.search.trials,
        "search.time_budget": {**experiment.set, **overrides}.get("search.time_budget"),
    }
    settings = [_noise_keys(text) for text in experiment.noise] or [{}]
    cells = []
    for seed in range(first.train.seed, first.train.seed + experiment.seeds):
        for noise_keys in settings:
            loaded = {name: load(row, {**shared, **noise_keys, "train.seed": seed}) for name, row in rows.items()}
            _check_same_data(loaded)
            cells += [Cell(name, _noise_label(space), seed, space) for name, space in loaded.items()]
    if len({cell.folder for cell in cells}) < len(cells):
        raise UserError("Two spaces have nearly the same name, or a noise setting is given twice.")
    return cells


def _named(spaces: Sequence[Source] | Mapping[str, Source]) -> dict[str, Any]:
    if not isinstance(spaces, Mapping):
        stems = [f"space {i + 1}" if isinstance(s, Mapping) else Path(s).stem for i, s in enumerate(spaces)]
        names = [f"{stem} ({i + 1})" if stems.count(stem) > 1 else stem for i, stem in enumerate(stems)]
        spaces = dict(zip(names, spaces, strict=True))
    return {
        name: {"space": dict(space) if isinstance(space, Mapping) else str(space)} for name, space in spaces.items()
    }


def _row(name: str, entry: Any) -> Row:
    return validate(Row, entry if isinstance(entry, dict) else {"space": entry}, f"spaces.{name}.")


def _noise_keys(text: str) -> dict[str, Any]:
    """From 0.4, 40% or correlated:0.25."""
    if not (found := re.fullmatch(r"\s*(?:(\w+):)?\s*(\d*\.?\d+)(%?)\s*", text)):
        raise UserError(f"noise: '{text}' should be a rate such as 0.4, or a kind and a rate such as correlated:0.25.")
    kind, rate, percent = found.groups()
    return {"data.noise.kind": kind or "independent", "data.noise.rate": float(rate) / (100 if percent else 1)}


def _noise_label(space: Space) -> str:
    noise = space.default.data.noise
    return f"{noise.rate * 100:g}%{' correlated' * (noise.kind == 'correlated')}" if noise.rate else "none"


def _check_same_data(spaces: dict[str, Space]) -> None:
    (first, reference), *others = ((name, space.default.data.model_dump()) for name, space in spaces.items())
    for name, data in others:
        for key in (key for key in data if data[key] != reference[key]):
            raise UserError(f"data.{key}: differs between {first} and {name}. Give both one value with --set.")


def _slug(name: str) -> str:
    return re.sub(r"[^\w.+]+", "-", name.lower()).strip("-.") or "space"
