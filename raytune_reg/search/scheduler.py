"""Which open trial gets a worker, which gives its worker up, and when there is time for another."""

from functools import lru_cache, reduce
from typing import NamedTuple

from raytune_reg.config.space import Space
from raytune_reg.runs.events import TrialEnded
from raytune_reg.runs.history import History, Trial
from raytune_reg.search.pacing import Pacer
from raytune_reg.search.pruning import STOPPED_IMPROVING, Pruner, best_score


class NewTrial(NamedTuple):
    """A trial that could be started now."""

    shared_epochs: int | None
    """How many epochs it would take over, if it is one that the tree has planned for this moment."""


_FIRST_EPOCH_MARGIN = 0.02
"""The lead that displaces an earlier trial as the leader. It shrinks with the epochs, as scores come to say more."""
_MOST_LAG = 3
"""A trial that is this many epochs ahead of a waiting one hands its worker over, even between two rungs."""


class Scheduler:
    """Runs the trials that lag behind first, so that few epochs go into a trial before its rivals are known.

    Under a deadline the best trial is brought to the end of its schedule. Once it has flattened or is half done, it
    pauses for as long as there is time to look for a better one.
    """

    def __init__(self, space: Space, history: History, pruner: Pruner, pacer: Pacer) -> None:
        self._history, self._pruner, self._pacer = history, pruner, pacer
        self._epochs, self._is_open_ended = space.default.train.epochs, space.is_open_ended
        # A data-parallel trial takes long to start again, so it keeps its workers.
        self._takes_turns = space.default.search.prune and space.default.search.workers_per_trial == 1
        # Both look at every trial, and change only with the history.
        self._best, self._leader = (lru_cache(maxsize=1)(find) for find in (self._find_best, self._find_leader))

    def best(self) -> Trial | None:
        """Return the unpruned trial with the best score so far."""
        return self._best(self._history.event_count)

    def leader(self) -> Trial:
        """Return the most promising trial. One that is still open is compared at the epoch that it has reached."""
        return self._leader(self._history.event_count) or self._history.trials[0]

    def verdict(self, trial: Trial) -> TrialEnded | None:
        """Return None if the trial stays open."""
        if end := self._pruner.verdict(trial):
            return end
        if self._pruner.has_flattened(trial) and not (self._pacer.has_deadline and trial is self.best()):
            return TrialEnded(trial=trial.number, status="complete", reason=STOPPED_IMPROVING)
        return None

    def is_default_cut_short(self) -> bool:
        """Whether the default config is open, and has not come far enough to be a fair baseline."""
        default = self._history.trials[0]
        return not (default.end or self._pruner.has_had_its_chance(default, len(default.epochs)))

    def has_time_for_new_trial(self, shared_epochs: int) -> bool:
        return self._pacer.may_explore(shared_epochs, self._epochs)

    def may_run(self, trial: Trial) -> bool:
        if self._pacer.may_explore(len(trial.epochs), trial.planned_epochs, trial) or self._must_finish(trial):
            return True
        return trial.number == 0 and self._pacer.has_time_for(2, trial)  # the result is compared with the default's

    def next_trial(self, waiting: list[Trial], new: NewTrial | None) -> Trial | None:
        """Choose among the waiting trials that may run. Return None if there is none, or the new one comes first."""
        return min((trial for trial in waiting if not self._gives_way(trial, new)), key=self._priority, default=None)

    def should_pause(self, trial: Trial, waiting: list[Trial], new: NewTrial | None) -> bool:
        """Whether a running trial should hand its worker over."""
        if not self.may_run(trial) or self._gives_way(trial, new):
            return True
        if self._is_urgent(trial) or not waiting:
            return False
        lag = len(trial.epochs) - min(len(other.epochs) for other in waiting)
        is_ahead = self._takes_turns and lag >= (1 if self._pruner.is_at_rung(trial) else _MOST_LAG)
        return is_ahead or any(map(self._is_urgent, waiting))

    def _priority(self, trial: Trial) -> tuple[bool, int, float]:
        epochs = len(trial.epochs)
        return not self._is_urgent(trial), epochs, -best_score(trial, epochs) if epochs else 0.0

    def _gives_way(self, trial: Trial, new: NewTrial | None) -> bool:
        if not new or not self._takes_turns or self._is_urgent(trial):
            return False
        if new.shared_epochs is None:
            # The last stretch of a budget is too short for a new trial, so second halves are saved for it.
            is_half_done = self._is_open_ended and 2 * len(trial.epochs) >= trial.planned_epochs
            can_wait = is_half_done and self._pruner.has_had_its_chance(trial, len(trial.epochs))
            return can_wait or self._pruner.has_flattened(trial)
        # A trial that cannot be judged yet says nothing about the new one, so it goes on.
        return len(trial.epochs) > new.shared_epochs and self._pruner.has_reached_a_rung(trial)

    def _must_finish(self, trial: Trial) -> bool:
        return trial is self.leader() or trial is self.best()

    def _is_urgent(self, trial: Trial) -> bool:
        """Whether the trial must finish, and could not wait for another epoch or two."""
        can_wait = self._pacer.is_early() or self._pacer.has_time_for(trial.epochs_left + 2, trial)
        return not can_wait and self._must_finish(trial)

    def _find_best(self, _event_count: int) -> Trial | None:
        return next((trial for trial in self._history.ranking() if not trial.pruned), None)

    def _find_leader(self, _event_count: int) -> Trial | None:
        def better(one: Trial, other: Trial) -> Trial:
            unended = (len(trial.epochs) for trial in (one, other) if not trial.end)
            epoch = min(unended, default=max(len(one.epochs), len(other.epochs)))
            return other if best_score(other, epoch) > best_score(one, epoch) + _FIRST_EPOCH_MARGIN / epoch else one

        trials = [trial for trial in self._history.trials if trial.epochs and not trial.failed and not trial.pruned]
        # A lead in the first epochs says too little to displace a trial that has gone much further.
        furthest = max((len(trial.epochs) for trial in trials if trial.number), default=0)
        proven = [trial for trial in trials if trial.end or 2 * len(trial.epochs) >= furthest]
        return reduce(better, proven) if proven else None
