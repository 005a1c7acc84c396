"""What the search may ask of its sampler. This imports no Optuna, which a single run does without."""

from collections.abc import Callable
from typing import NamedTuple

from raytune_reg.config.distributions import Params
from raytune_reg.config.space import Point, Space


class Request(NamedTuple):
    fixed: Params
    """The values that a proposal must have. The sampler chooses the rest."""
    accepts: Callable[[Point], bool]


def opening_trials(space: Space) -> int:
    """Count the first trials, which are spread evenly over the space because there are no results to learn from."""
    return min(10, max(3, round(0.4 * space.trials)))
