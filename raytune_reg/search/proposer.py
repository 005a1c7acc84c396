"""Which config a search tries next: the default, then the given starts, then the sampler's, stage by stage."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from raytune_reg.config.distributions import Params
from raytune_reg.config.space import Point, Space
from raytune_reg.runs.history import History, Trial
from raytune_reg.search.sampling import Request

if TYPE_CHECKING:
    from raytune_reg.search.sampler import Sampler

_ATTEMPTS_FOR_A_REQUEST = 40
_ATTEMPTS_TO_EXHAUST_A_SPACE = 5000


class Proposer:
    def __init__(
        self, space: Space, history: History, evidence: Callable[[Trial], Params] = lambda trial: trial.start.params
    ) -> None:
        """`evidence` returns those of a trial's params that the sampler should learn from."""
        self.space = space
        self.history = history
        self.is_exhausted = False
        """True once the space has no more configs."""
        self._evidence = evidence
        self._stages = space.default.search.stages
        self._current_stage = self._stage(max(0, len(history.trials) - 1))
        self._earliest_stage = 0

    @property
    def trial_limit(self) -> int:
        return len(self.history.trials) if self.is_exhausted else self.space.trials

    @property
    def next_opens_a_stage(self) -> bool:
        return self._next_stage() > self._current_stage

    def next_point(self, preferred: Iterable[Request] = ()) -> Point | None:
        """Meet the first of the preferred requests that can be met, or else propose any new config.

        Return None if this stage's configs are used up. The next call then goes on to another, if there is one.
        """
        trials, self._current_stage = self.history.trials, self._next_stage()
        for point in (self.space.at(params) for params in [{}, *self.space.starts]):
            if all(point.params != trial.start.params for trial in trials):
                return point
        for request in preferred:
            if found := self._sampler.propose(trials, request, _ATTEMPTS_FOR_A_REQUEST):
                return found
        anything = Request(self._params_of_other_stages(), lambda _: True)
        if not (found := self._sampler.propose(trials, anything, _ATTEMPTS_TO_EXHAUST_A_SPACE)):
            self._earliest_stage = self._current_stage + 1
            self.is_exhausted = self._earliest_stage >= len(self._stages)
        return found

    @cached_property
    def _sampler(self) -> "Sampler":
        from raytune_reg.search.sampler import Sampler  # a single run needs no Optuna

        # Another seed on each resume, or the same opening trials would be drawn again.
        return Sampler(self.space, self.space.default.train.seed * 1000 + len(self.history.trials), self._evidence)

    def _next_stage(self) -> int:
        return max(self._stage(len(self.history.trials)), self._earliest_stage)

    def _stage(self, trial: int) -> int:
        return min(trial, self.space.trials - 1) * len(self._stages) // self.space.trials

    def _params_of_other_stages(self) -> Params:
        """The keys of the other stages keep the values of the best trial so far."""
        best = self.history.ranking()[:1]
        others = [stage for index, stage in enumerate(self._stages) if index != self._current_stage]
        return {
            dimension.name: (best[0].start.params if best else {}).get(dimension.name, dimension.default)
            for dimension in self.space.dimensions
            if any(map(dimension.is_under, others))
        }
