"""Optuna's TPE, fed from the journal. It has no stored state of its own."""

import itertools
import json
import warnings
from collections.abc import Callable, Iterator

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState
from scipy.stats import qmc

from raytune_reg.config.distributions import Choice, Params, Range
from raytune_reg.config.space import Point, Space
from raytune_reg.runs.history import Trial
from raytune_reg.search.sampling import Request, opening_trials

_TPE_ATTEMPTS = 3


class Sampler:
    def __init__(self, space: Space, seed: int, evidence: Callable[[Trial], Params]) -> None:
        """`evidence` returns those of a trial's params that its score says something about."""
        self.space = space
        self._evidence = evidence
        self._spread = qmc.Halton(len(space.dimensions), rng=seed)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            # With `group`, keys that occur together are modelled together, such as those of a conditional block.
            tpe = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=3, multivariate=True, group=True)
        self.study = optuna.create_study(direction="maximize", sampler=tpe)
        self._running: dict[int, optuna.Trial] = {}
        self._known = 0
        self._tried: set[str] = set()

    def propose(self, trials: list[Trial], request: Request, attempts: int) -> Point | None:
        """Find an acceptable point that no trial has had. Return None if that many attempts find none."""
        self._catch_up(trials)
        learnt = self._tpe_points(request.fixed) if len(trials) >= opening_trials(self.space) else iter(())
        # In a small discrete space TPE keeps returning to its favourites, so evenly spread points follow its own.
        points = itertools.chain(itertools.islice(learnt, _TPE_ATTEMPTS), self._spread_points(request.fixed))
        seen = set(self._tried)
        for point in itertools.islice(points, attempts):
            if (identity := _identity(point)) not in seen and request.accepts(point):
                return point
            seen.add(identity)
        return None

    def _catch_up(self, trials: list[Trial]) -> None:
        for trial in trials[self._known :]:
            self._running[trial.number], point = self._ask(trial.start.params)  # TPE keeps away from running trials
            self._tried.add(_identity(point))
        self._known = len(trials)
        for trial in [trials[number] for number in self._running if trials[number].end]:
            # TPE ignores failed trials, so this one gives way to a copy that has only the params that acted.
            self.study.tell(self._running.pop(trial.number), state=TrialState.FAIL)
            self.study.add_trial(as_optuna_trial(self.space, self._evidence(trial), **_outcome(trial)))

    def _tpe_points(self, fixed: Params) -> Iterator[Point]:
        while True:
            asked, point = self._ask(fixed)
            self.study.tell(asked, state=TrialState.FAIL)
            yield point

    def _spread_points(self, fixed: Params) -> Iterator[Point]:
        while True:
            positions = zip(self.space.dimensions, self._spread.random()[0].tolist(), strict=True)
            yield self.space.at({dimension.name: dimension.at(position) for dimension, position in positions} | fixed)

    def _ask(self, fixed: Params) -> tuple[optuna.Trial, Point]:
        self.study.enqueue_trial(fixed)
        asked = self.study.ask()

        def suggest(dimension: Range | Choice) -> float:
            if isinstance(dimension, Choice):
                return asked.suggest_categorical(dimension.name, range(len(dimension.options)))
            name, low, high, log = dimension.name, dimension.low, dimension.high, dimension.log
            if dimension.whole:
                return asked.suggest_int(name, int(low), int(high), log=log)
            return asked.suggest_float(name, low, high, log=log)

        return asked, self.space.draw(suggest)


def as_optuna_trial(space: Space, params: Params, **outcome: object) -> optuna.trial.FrozenTrial:
    distributions = {each.name: _distribution(each) for each in space.dimensions if each.name in params}
    return optuna.create_trial(params=params, distributions=distributions, **outcome)  # type: ignore[arg-type]


def _outcome(trial: Trial) -> dict[str, object]:
    if trial.failed or not trial.peak:
        return {"state": TrialState.PRUNED}  # with no result it ranks last, so TPE avoids the place
    if trial.pruned:
        return {"state": TrialState.PRUNED, "intermediate_values": {len(trial.epochs): trial.peak.merit}}
    return {"value": trial.peak.merit}


def _distribution(dimension: Range | Choice) -> BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution(range(len(dimension.options)))
    if dimension.whole:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _identity(point: Point) -> str:
    return json.dumps(point.tree, sort_keys=True)
