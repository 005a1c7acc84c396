"""Grows a search as a tree. A trunk tries new early settings, and a branch tries new late ones on the leading trunk.

A setting is late if it cannot change the first epoch. A branch takes over its trunk's epochs until such a setting acts.
The search opens with trunks. As the leader reaches each epoch where a late setting could start, it gets a branch for
that setting. The sampler proposes the remaining trials, as trunks and branches in turn.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from raytune_reg.config.distributions import Choice, Params, Range
from raytune_reg.config.schema import Config
from raytune_reg.config.space import Point, Space
from raytune_reg.errors import UserError
from raytune_reg.runs.history import History, Trial
from raytune_reg.search import onsets
from raytune_reg.search.branches import Branch, branches_of, departure, worth_trying
from raytune_reg.search.pacing import Pacer
from raytune_reg.search.sampling import Request, opening_trials

_TRIALS_PER_SAMPLED_BRANCH = 4
_MOST_TIME_FOR_OPENING = 0.12
_QUICK_EPOCHS, _TRIALS_PER_SLOWER_EPOCH = 3, 5
_RANDOM_CONFIGS, _RANDOM_TRUNKS = 200, 12


class Tree:
    def __init__(self, space: Space, history: History, pacer: Pacer, can_resume_from: Callable[[str], bool]) -> None:
        self._space, self._history, self._pacer, self._can_resume_from = space, history, pacer, can_resume_from
        settings = space.default.search
        self._enabled = settings.prune and not settings.stages and space.trials > 1
        self._late = onsets.late_dimensions(space) if self._enabled and settings.share_epochs else set()
        self._branches: dict[int, list[Branch]] = {}
        self._samples: dict[str, list[Config]] = {}
        self._tried: list[Branch] = []

    @property
    def has_branches(self) -> bool:
        return bool(self._late)

    def next_fork(self, leader: Trial) -> int | None:
        """Return how many epochs the next planned trial would share, or None if none is due and any will do."""
        if self._is_opening():
            return 0
        branch = next(iter(self._planned(leader)), None)
        return branch.shared_epochs if branch and branch.shared_epochs <= len(leader.epochs) else None

    def requests(self, leader: Trial) -> Iterator[Request]:
        """Yield what the next trial should be, and then what it may be if the space has no such config left."""
        if not self._enabled:
            return
        planned = [] if self._is_opening() else self._planned(leader)
        if planned and (self.next_fork(leader) is not None or len(planned) == self._trials_left()):
            self._tried.append(planned[0])
            yield Request(planned[0].params, lambda _: True)
        kept = [self._params_of(leader, late=True)]
        if self._late:
            branch_first = not (planned or self._is_opening() or len(self._history.trials) % _TRIALS_PER_SAMPLED_BRANCH)
            kept.insert(0 if branch_first else 1, self._params_of(leader, late=False))
            kept.append({})
        for accepts in partial(self._is_quick_to_judge, leader), self._trains_differently:
            yield from (Request(fixed, accepts) for fixed in kept)

    def likely_configs(self, trial: Trial) -> list[Config]:
        """Sample the configs that may later start from this trial's epochs."""
        if not self._late:
            return self._random_configs({}, _RANDOM_CONFIGS)
        branches = [self._space.at(branch.params).config() for branch in self._branches_of(trial)]
        return branches + self._random_configs(self._params_of(trial, late=True), _RANDOM_TRUNKS)

    def _is_opening(self) -> bool:
        has_trunks = len(self._late) < len(self._space.dimensions)
        is_early = self._pacer.share_used() < _MOST_TIME_FOR_OPENING
        return self._enabled and has_trunks and is_early and len(self._history.trials) < opening_trials(self._space)

    def _trials_left(self) -> int:
        return self._space.trials - (0 if self._space.is_open_ended else len(self._history.trials))

    def _planned(self, leader: Trial) -> list[Branch]:
        return worth_trying(self._branches_of(leader), self._history.trials, self._tried, self._trials_left())

    def _branches_of(self, trunk: Trial) -> list[Branch]:
        if trunk.number not in self._branches:
            curve = onsets.forecast_curve(trunk, self._history.trials[0], trunk.planned_epochs)
            self._branches[trunk.number] = list(branches_of(trunk, self._space, self._late, curve))
        return self._branches[trunk.number]

    def _params_of(self, trial: Trial, *, late: bool) -> Params:
        dimensions = (each for each in self._space.dimensions if (each.name in self._late) == late)
        return {each.name: trial.start.params.get(each.name, each.default) for each in dimensions}

    def _is_quick_to_judge(self, leader: Trial, point: Point) -> bool:
        """A trial cannot be pruned until its settings have acted, so slow ones are left to longer searches."""
        trials = self._history.trials
        try:
            config = point.config()
        except UserError:
            return False
        curve = onsets.forecast_curve(None, trials[0], config.train.epochs)
        shared = {trial: onsets.common_epochs(config, trial.config, curve[: len(trial.epochs)]) for trial in trials}
        # The pruner will measure it against its closest relative, but it must start from a checkpoint that was kept.
        relative = max(trials, key=lambda trial: (shared[trial], trial is leader))
        epochs = departure(config, relative.config, curve)
        on_path = {epoch.checkpoint: epoch.epoch for trial in trials for epoch in trial.epochs[: shared[trial]]}
        start = max((epoch for checkpoint, epoch in on_path.items() if self._can_resume_from(checkpoint)), default=0)
        if not epochs or epochs[1] - start > max(_QUICK_EPOCHS, len(trials) // _TRIALS_PER_SLOWER_EPOCH):
            return False
        return self._trains_differently(point)

    def _trains_differently(self, point: Point) -> bool:
        """False for a config that would only repeat a trial, such as one whose radius is never reached."""
        try:
            config = point.config()
        except UserError:
            return True  # its trial will record the cause
        epochs, trials = config.train.epochs, self._history.trials
        return all(
            onsets.common_epochs(config, trial.config, onsets.forecast_curve(trial, trials[0], epochs)) < epochs
            for trial in trials
            if onsets.start_alike(config, trial.config)
        )

    def _random_configs(self, fixed: Params, count: int) -> list[Config]:
        if (key := str(fixed)) not in self._samples:
            rng, self._samples[key] = random.Random(0), []

            def pick(dimension: Range | Choice) -> float:
                return fixed.get(dimension.name, dimension.at(rng.random()))

            for _ in range(count):
                with suppress(UserError):
                    self._samples[key].append(self._space.draw(pick).config())
        return self._samples[key]
