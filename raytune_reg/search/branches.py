"""The branches that are worth trying on a trunk: configs that differ from it in one late setting."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from raytune_reg.config.distributions import Choice, Params, Range
from raytune_reg.config.schema import Config
from raytune_reg.config.space import Space
from raytune_reg.errors import UserError
from raytune_reg.runs.history import Trial
from raytune_reg.search import onsets

_FEWEST_VALUES = 3
"""Every late setting is tried with at least this many values, however long they take to act."""
_POSITIONS_IN_A_RANGE = (0.0, 0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True)
class Branch:
    dimension: str
    params: Params
    shared_epochs: int
    onset: int
    """The epoch in which its new value starts to act."""

    @property
    def value(self) -> float:
        return self.params[self.dimension]

    @property
    def cost(self) -> int:
        """The epochs that it must compute before it can be judged."""
        return max(1, self.onset - self.shared_epochs)


def branches_of(trunk: Trial, space: Space, late: set[str], curve: onsets.Curve) -> Iterator[Branch]:
    for dimension in (each for each in space.dimensions if each.name in late & trunk.start.params.keys()):
        for value in _values(dimension):
            with suppress(UserError):
                point = space.at(trunk.start.params | {dimension.name: value})
                if epochs := departure(point.config(), trunk.config, curve):
                    yield Branch(dimension.name, point.params, *epochs)


def departure(config: Config, trunk: Config, curve: onsets.Curve) -> tuple[int, int] | None:
    """Return how many epochs a config shares with a trunk, and the epoch by which all that differs has acted.

    Return None if it shares the whole curve.
    """
    if (shared := onsets.common_epochs(config, trunk, curve)) == len(curve):
        return None
    by_key = onsets.onsets(config, curve)
    return shared, max([shared + 1, *(by_key.get(key) or 0 for key in onsets.differing_keys(config, trunk))])


def worth_trying(branches: list[Branch], trials: list[Trial], tried: list[Branch], most: int) -> list[Branch]:
    """Choose those that give each setting enough values, and then those that act in their first own epoch.

    A value that has been `tried` is tried again only where it acts sooner. The earliest forks come first.
    """
    values = {b.dimension: {trial.start.params.get(b.dimension) for trial in trials} - {None} for b in branches}
    needed, cheap = [], []
    for branch in sorted(branches, key=lambda each: (each.cost, each.shared_epochs)):
        seen = values[branch.dimension]
        earlier = [each.onset for each in tried if (each.dimension, each.value) == (branch.dimension, branch.value)]
        if any(branch.params == trial.start.params for trial in trials):
            continue
        if branch.value not in seen and len(seen) < _FEWEST_VALUES:
            needed.append(branch)
            seen.add(branch.value)
        elif branch.cost == 1 and (branch.onset < min(earlier) if earlier else branch.value not in seen):
            cheap.append(branch)
    return sorted((needed + cheap)[:most], key=lambda each: (each.shared_epochs, each.cost))


def _values(dimension: Range | Choice) -> list[float]:
    if isinstance(dimension, Choice):
        return dimension.samples()
    return list(dict.fromkeys(map(dimension.at, _POSITIONS_IN_A_RANGE)))
