"""What a search has shown about each setting, from the trials in which that setting acted."""

from typing import NamedTuple

from raytune_reg.config.space import Space
from raytune_reg.runs.history import Trial
from raytune_reg.search.onsets import acted_params
from raytune_reg.search.pruning import best_score


class Observation(NamedTuple):
    trial: Trial
    param: float
    lead: float
    """Its best score less the default config's after as many epochs, so that a short trial is not at a disadvantage."""


def observations(space: Space, trials: list[Trial]) -> dict[str, list[Observation]]:
    """Return them by the name of each dimension that acted with more than one value."""
    found: dict[str, list[Observation]] = {dimension.name: [] for dimension in space.dimensions}
    default = trials[0]
    for trial in (trial for trial in trials if trial.epochs and not trial.failed):
        epochs = len(trial.epochs)
        lead = best_score(trial, epochs) - (best_score(default, epochs) if default.epochs else 0.0)
        for name, param in acted_params(space, trial).items():
            found[name].append(Observation(trial, param, lead))
    return {name: seen for name, seen in found.items() if len({each.param for each in seen}) > 1}
