"""Which config a search tries next: the default, then the given starts, then Optuna's, stage by stage."""

from functools import cached_property
from typing import TYPE_CHECKING

from raytune_reg.config.distributions import Params
from raytune_reg.config.space import Point, Space
from raytune_reg.runs.history import History

if TYPE_CHECKING:
    from raytune_reg.search.sampler import Sampler


class Proposer:
    def __init__(self, space: Space, history: History) -> None:
        self.space = space
        self.history = history
        self.trial_limit = space.trials
        """Falls when the space has no more configs."""
        self._stages = space.default.search.stages
        self._current_stage = self._stage(max(0, len(history.trials) - 1))
        self._earliest_stage = 0

    @property
    def next_opens_a_stage(self) -> bool:
        return self._next_stage() > self._current_stage

    def next_point(self) -> Point | None:
        """None if this stage's configs are used up. The next call then goes on to another, if there is one."""
        trials, self._current_stage = self.history.trials, self._next_stage()
        given = (self.space.at(params) for params in [{}, *self.space.starts])
        point = next((point for point in given if all(point.params != trial.start.params for trial in trials)), None)
        point = point or self._sampler.propose(trials, self._fixed_params())
        if point is None:
            self._earliest_stage = self._current_stage + 1
            if self._earliest_stage >= len(self._stages):
                self.trial_limit = len(trials)
        return point

    @cached_property
    def _sampler(self) -> "Sampler":
        from raytune_reg.search.sampler import Sampler  # a single run needs no Optuna

        # Another seed on each resume, or the random first trials would be drawn again.
        return Sampler(self.space, self.space.default.train.seed * 1000 + len(self.history.trials))

    def _next_stage(self) -> int:
        return max(self._stage(len(self.history.trials)), self._earliest_stage)

    def _stage(self, trial: int) -> int:
        return min(trial, self.space.trials - 1) * len(self._stages) // self.space.trials

    def _fixed_params(self) -> Params:
        """The keys of the other stages keep the values of the best trial so far."""
        best = self.history.ranking()[:1]
        others = [stage for index, stage in enumerate(self._stages) if index != self._current_stage]
        return {
            dimension.name: (best[0].start.params if best else {}).get(dimension.name, dimension.default)
            for dimension in self.space.dimensions
            if any(map(dimension.is_under, others))
        }
