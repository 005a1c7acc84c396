"""Optuna's TPE, fed from the journal. It has no stored state of its own."""

import json
import random
import warnings

import optuna
from optuna.trial import TrialState

from raytune_reg.config.distributions import Choice, Params, Range
from raytune_reg.config.space import Point, Space
from raytune_reg.runs.history import Trial

_TPE_ATTEMPTS = 5
_RANDOM_ATTEMPTS = 5000


class Sampler:
    def __init__(self, space: Space, seed: int) -> None:
        self.space = space
        self._random = random.Random(seed)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            tpe = optuna.samplers.TPESampler(
                seed=seed % 2**32,
                # Optuna's ten random trials would be half of a usual search.
                n_startup_trials=min(10, max(3, space.default.search.trials // 3)),
                multivariate=True,
                group=True,  # models the keys of each conditional block together
            )
        self.study = optuna.create_study(direction="maximize", sampler=tpe)
        self._asked: list[optuna.Trial] = []
        self._told: set[int] = set()
        self._seen: set[str] = set()

    def propose(self, trials: list[Trial], fixed: Params) -> Point | None:
        """A point with these params that no trial has had. None when there is none left."""
        self._catch_up(trials)
        for _ in range(_TPE_ATTEMPTS):
            self.study.enqueue_trial(fixed)
            asked, point = self._ask()
            if _identity(point) not in self._seen:
                return self._accept(asked, point)
            self.study.tell(asked, state=TrialState.FAIL)  # which TPE ignores
        # In a small discrete space TPE keeps returning to its favourites.
        for _ in range(_RANDOM_ATTEMPTS):
            point = self.space.draw(lambda dimension: fixed.get(dimension.name, dimension.at(self._random.random())))
            if _identity(point) not in self._seen:
                self.study.enqueue_trial(point.params)
                return self._accept(*self._ask())
        return None

    def _catch_up(self, trials: list[Trial]) -> None:
        for trial in trials[len(self._asked) :]:
            self.study.enqueue_trial(trial.start.params)
            self._accept(*self._ask())
        for trial, asked in zip(trials, self._asked, strict=True):
            if not trial.end or trial.number in self._told:
                continue
            self._told.add(trial.number)
            if trial.end.status == "complete":
                self.study.tell(asked, trial.score)
            elif trial.end.status == "pruned":
                asked.report(trial.score or 0.0, len(trial.epochs))
                self.study.tell(asked, state=TrialState.PRUNED)
            else:
                # Pruned with no result ranks last. TPE would ignore FAIL, and try the same place again.
                self.study.tell(asked, state=TrialState.PRUNED)

    def _ask(self) -> tuple[optuna.Trial, Point]:
        asked = self.study.ask()

        def suggest(dimension: Range | Choice) -> float:
            if isinstance(dimension, Choice):
                return asked.suggest_categorical(dimension.name, range(len(dimension.options)))
            name, low, high, log = dimension.name, dimension.low, dimension.high, dimension.log
            if dimension.whole:
                return asked.suggest_int(name, int(low), int(high), log=log)
            return asked.suggest_float(name, low, high, log=log)

        return asked, self.space.draw(suggest)

    def _accept(self, asked: optuna.Trial, point: Point) -> Point:
        self._asked.append(asked)
        self._seen.add(_identity(point))
        return point


def _identity(point: Point) -> str:
    return json.dumps(point.tree, sort_keys=True)
