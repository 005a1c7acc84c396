"""Fits a search to its deadline: it explores only while that leaves time to train a new best trial properly."""

import math
import statistics
from collections.abc import Callable

from raytune_reg.runs.history import Trial

_LEAST_SHARE_FOR_EXPLORING = 0.25
"""Of the search's time. Under a tight budget, trying a few configs gains more than the last epochs of one."""
_TIGHT_SHARE = 0.5
"""A budget is tight if one trial's whole schedule takes more than this share of it."""
_RECENT_EPOCHS = 8
_MARGIN = 1.05


class Pacer:
    def __init__(self, deadline: float | None, clock: Callable[[], float]) -> None:
        self.has_deadline = deadline is not None
        self._deadline = deadline or math.inf
        self._clock = clock
        self._began: float | None = None
        self._recent_seconds: list[float] = []

    def note_epoch(self, seconds: float) -> None:
        if self._began is None:  # the workers' start is not part of the search's time
            self._began = self._clock() - seconds
        self._recent_seconds = [*self._recent_seconds, seconds][-_RECENT_EPOCHS:]

    def is_early(self) -> bool:
        return self.share_used() < _LEAST_SHARE_FOR_EXPLORING

    def share_used(self) -> float:
        """Return how much of the search's time has passed, which is 0 if it has no deadline."""
        return 0.0 if self._began is None else (self._clock() - self._began) / max(1e-9, self._deadline - self._began)

    def has_time_for(self, epochs: float, trial: Trial | None = None) -> bool:
        """Whether one worker can train that many more epochs, at the pace of the trial or else of the search."""
        return self._clock() + self._seconds_for(epochs, trial) <= self._deadline

    def may_explore(self, done: int, planned: int, trial: Trial | None = None) -> bool:
        """Whether to work on a trial that is not the leader, and has done that many of its planned epochs.

        It must be able to finish. Under a tight budget, half its schedule is enough, since that brings nearly all
        the gain.
        """
        if self._began is None or not self.has_deadline or self.is_early():
            return True
        is_tight = self._seconds_for(planned, trial) > _TIGHT_SHARE * (self._deadline - self._began)
        return self.has_time_for(max(2, (planned / 2 if is_tight else planned) - done), trial)

    def _seconds_for(self, epochs: float, trial: Trial | None) -> float:
        own = [epoch.seconds for epoch in trial.epochs if not epoch.shared][-_RECENT_EPOCHS:] if trial else []
        return _MARGIN * epochs * statistics.median(own if len(own) > 2 else self._recent_seconds or [0.0])
