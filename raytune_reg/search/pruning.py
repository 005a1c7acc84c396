"""When a trial ends. This is successive halving, judged from the journal so that a resume loses no rung.

A trial's rungs are counted from the epoch by which all that sets it apart from the earlier trials has started to act.
Trials that have trained identically so far count as one rival.
"""

import math

import numpy as np

from raytune_reg.runs.events import EpochDone, TrialEnded
from raytune_reg.runs.history import History, Trial
from raytune_reg.search import onsets
from raytune_reg.settings import SearchSettings, TrainSettings

STOPPED_IMPROVING = "stopped improving"
_LEAST_GAIN = 0.005


class Pruner:
    def __init__(self, history: History, settings: SearchSettings) -> None:
        self._history = history
        self._settings = settings
        self._rungs: dict[int, list[int]] = {}

    def verdict(self, trial: Trial) -> TrialEnded | None:
        """Judge a trial after its latest epoch. Return None if it goes on."""
        if len(trial.epochs) == trial.planned_epochs:
            return TrialEnded(trial=trial.number, status="complete")
        if out_of_patience(trial):
            return TrialEnded(trial=trial.number, status="complete", reason=STOPPED_IMPROVING)
        if self._is_behind(trial):
            return TrialEnded(trial=trial.number, status="pruned", reason="behind its rivals")
        return None

    def has_flattened(self, trial: Trial) -> bool:
        """Whether it has stopped gaining, though all its settings have acted and its learning rate has fallen."""
        patience, epoch = self._settings.flat_epochs or max(4, round(trial.planned_epochs / 6)), len(trial.epochs)
        earlier = epoch - patience
        if not self._settings.prune or epoch <= (self._settings.grace_epochs or 0):
            return False
        if not self.has_had_its_chance(trial, earlier + 1):
            return False
        return best_score(trial, epoch) < best_score(trial, earlier) + _LEAST_GAIN

    def has_had_its_chance(self, trial: Trial, epoch: int) -> bool:
        """Whether all its settings have started to act, and its learning rate has fallen, by that epoch."""
        return epoch >= max(2, _last_helpful_decay(trial.train), *filter(None, self._onsets(trial).values()))

    def is_at_rung(self, trial: Trial) -> bool:
        return len(trial.epochs) in self.rungs(trial)

    def has_reached_a_rung(self, trial: Trial) -> bool:
        return any(rung <= len(trial.epochs) for rung in self.rungs(trial))

    def rungs(self, trial: Trial) -> list[int]:
        """List the epochs after which a trial is compared. There are none while it is identical to an earlier one."""
        if trial.number not in self._rungs:
            if not (self._settings.prune and trial.epochs) or self._identical(trial, len(trial.epochs)):
                return []
            self._rungs[trial.number] = rungs_from(self._first_fair_epoch(trial), self._settings, trial.planned_epochs)
        return self._rungs[trial.number]

    def _is_behind(self, trial: Trial) -> bool:
        epoch = len(trial.epochs)
        # The default config is what the search has to beat.
        if trial.number == 0 or not epoch or not self._settings.prune:
            return False
        if identical := self._identical(trial, epoch):
            pruned_here = all(len(t.epochs) == epoch and t.pruned for t in identical)
            return pruned_here and any(self._will_stay_identical(trial, other) for other in identical)
        if not self.is_at_rung(trial):
            return False
        if self._same_path(trial, epoch):  # what sets it apart has acted, and has changed nothing
            return True
        rivals = [other for other in [*self._others(trial), trial] if len(other.epochs) >= epoch]
        scores = {_path(rival.epochs[epoch - 1]): best_score(rival, epoch) for rival in rivals}
        return bool(best_score(trial, epoch) < np.quantile(list(scores.values()), 1 - 1 / self._settings.reduction))

    def _first_fair_epoch(self, trial: Trial) -> int:
        """Find the epoch by which the trial has left its closest relative, and all that differs from it has acted."""
        shared = next(epoch for epoch in range(len(trial.epochs)) if not self._identical(trial, epoch + 1))
        earlier = [other for other in self._others(trial) if other.number < trial.number]
        relatives, by_key = self._identical(trial, shared) if shared else earlier, self._onsets(trial)

        def last_onset(relative: Trial) -> int:
            keys = onsets.differing_keys(trial.config, relative.config)
            return max((by_key.get(key) or 1 for key in keys), default=1)

        return max(shared + 1, min(map(last_onset, relatives), default=1))

    def _will_stay_identical(self, trial: Trial, other: Trial) -> bool:
        return onsets.common_epochs(trial.config, other.config, self._curve(trial)) == trial.planned_epochs

    def _onsets(self, trial: Trial) -> dict[str, int | None]:
        return onsets.onsets(trial.config, self._curve(trial))

    def _curve(self, trial: Trial) -> onsets.Curve:
        return onsets.forecast_curve(trial, self._history.trials[0], trial.planned_epochs)

    def _identical(self, trial: Trial, epoch: int) -> list[Trial]:
        """List the earlier trials that had the same settings in effect until that epoch."""
        alike = (other for other in self._same_path(trial, epoch) if onsets.start_alike(trial.config, other.config))
        curve = [each.metrics for each in trial.epochs[:epoch]]
        return [other for other in alike if onsets.common_epochs(trial.config, other.config, curve) == epoch]

    def _same_path(self, trial: Trial, epoch: int) -> list[Trial]:
        """List the trials that reached that epoch before this one, with the same result."""
        own = trial.epochs[epoch - 1]
        reached = ((other, other.epochs[epoch - 1]) for other in self._others(trial) if len(other.epochs) >= epoch)
        return [other for other, theirs in reached if _path(theirs) == _path(own) and _order(theirs) < _order(own)]

    def _others(self, trial: Trial) -> list[Trial]:
        return [other for other in self._history.trials if other.number != trial.number and not other.failed]


def rungs_from(first_epoch: int, settings: SearchSettings, epochs: int) -> list[int]:
    """List the rungs of a trial that can be judged from `first_epoch` on."""
    own, found = settings.grace_epochs or max(1, round(epochs / 15)), []
    while settings.prune and first_epoch - 1 + own < epochs:
        found.append(first_epoch - 1 + own)
        own *= 2
    return found


def _last_helpful_decay(train: TrainSettings) -> int:
    """Return the epoch from which a falling learning rate has no more to give. A second step seldom adds anything."""
    return {"constant": 1, "step": math.ceil(train.epochs / 3) + 1}.get(train.schedule, train.epochs)


def out_of_patience(trial: Trial) -> bool:
    patience, scores = trial.train.patience, [epoch.score or 0.0 for epoch in trial.epochs]
    return bool(patience and len(scores) > patience and max(scores) == max(scores[:-patience]))


def expected_epochs(settings: SearchSettings, epochs: int, done: int) -> float:
    """Estimate how many more epochs a trial will run."""
    expected, survival = 0.0, 1.0
    for rung in [*rungs_from(1, settings, epochs), epochs]:
        if rung > done:
            expected += survival * (rung - done)
            done, survival = rung, survival / 2  # those that passed a rung are likelier than most to pass the next
    return expected


def best_score(trial: Trial, epoch: int) -> float:
    return max(result.soft_score or 0.0 for result in trial.epochs[:epoch])


def _order(epoch: EpochDone) -> tuple[float, bool, int]:
    return epoch.time, epoch.shared, epoch.trial


def _path(epoch: EpochDone) -> tuple[float, float | None]:
    """Equal only for trials that have trained identically so far, since a loss has some fifteen digits."""
    return epoch.metrics["loss/labels"], epoch.soft_score
