"""What a comparison is made of: spaces × noise settings × seeds, each combination a cell."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from raytune_reg.config.loading import Source, load_space
from raytune_reg.config.space import Space
from raytune_reg.errors import UserError
from raytune_reg.settings import Count
from raytune_reg.studies.lineups import Lineup, check_same_data, read_lineup, slug

_TEST_FRACTION = 0.2


class Experiment(Lineup):
    """The format of an experiment file."""

    noise: list[str] = Field(default=[])
    seeds: Count = 3


@dataclass(frozen=True)
class Cell:
    name: str
    noise: str
    seed: int
    space: Space

    @property
    def folder(self) -> str:
        return f"{slug(self.name)}/noise-{slug(self.noise)}/seed-{self.seed}"


def plan_cells(
    spaces: Sequence[Source] | Mapping[str, Source],
    file: Source | None,
    noise: Sequence[str | float],
    seeds: int | None,
    overrides: dict[str, Any],
) -> list[Cell]:
    """List the cells. The arguments override the file, and every cell runs as many trials as the first space."""
    experiment = read_lineup(Experiment, file, "experiment", spaces, {"noise": list(noise), "seeds": seeds})
    first = next(iter(experiment.load(overrides).values())).default
    shared = {
        "data.test_fraction": first.data.test_fraction or _TEST_FRACTION,  # cut only where there is no test/
        "search.trials": first.search.trials,
        "search.time_budget": {**experiment.set, **overrides}.get("search.time_budget"),
    }
    settings = [_noise_keys(text) for text in experiment.noise] or [{}]
    cells = []
    for seed in range(first.train.seed, first.train.seed + experiment.seeds):
        for noise_keys in settings:
            loaded = experiment.load({**overrides, **shared, **noise_keys, "train.seed": seed})
            check_same_data(loaded)
            loaded = _with_same_training_labels(loaded, experiment)
            cells += [Cell(name, _noise_label(space), seed, space) for name, space in loaded.items()]
    if len({cell.folder for cell in cells}) < len(cells):
        raise UserError("A noise setting is given twice.")
    return cells


def _with_same_training_labels(spaces: dict[str, Space], experiment: Experiment) -> dict[str, Space]:
    """Turn the refit on val off, unless every space has it. A row that asks for it in its own `set` keeps it."""
    refits = {name: f for name, space in spaces.items() if (f := space.default.search.finish) and f.use_val}
    if len(refits) == len(spaces):
        return spaces
    return spaces | {
        name: load_space(spaces[name].tree, {"search.finish": finish.model_dump() | {"use_val": False}})
        for name, finish in refits.items()
        if "search.finish.use_val" not in experiment.row(name).set
    }


def _noise_keys(text: str) -> dict[str, Any]:
    """Turn a noise setting such as 0.4, 40% or correlated:0.25 into config keys."""
    if not (found := re.fullmatch(r"\s*(?:(\w+):)?\s*(\d*\.?\d+)(%?)\s*", text)):
        raise UserError(f"noise: '{text}' should be a rate such as 0.4, or a kind and a rate such as correlated:0.25.")
    kind, rate, percent = found.groups()
    return {"data.noise.kind": kind or "independent", "data.noise.rate": float(rate) / (100 if percent else 1)}


def _noise_label(space: Space) -> str:
    noise = space.default.data.noise
    if not noise.rate:
        return "none"
    rate = f"{noise.rate * 100:g}%"
    return f"{rate} correlated" if noise.kind == "correlated" else rate
