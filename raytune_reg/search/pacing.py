"""Fits a search to its deadline: it explores only while that leaves time to bring a trial to its schedule's end."""

import math
import statistics
from collections.abc import Callable

from raytune_reg.runs.history import Trial

_LEAST_SHARE_FOR_EXPLORING = 0.35
"""Of the search's time. Under a tight budget, trying a few configs gains more than the last epochs of one."""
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

    def has_time_for(self, epochs: int, trial: Trial | None = None) -> bool:
        """Whether one worker can train that many more epochs, at the pace of the trial or else of the search."""
        if self._began is None:
            return True
        own = [epoch.seconds for epoch in trial.epochs if not epoch.shared][-_RECENT_EPOCHS:] if trial else []
        pace = statistics.median(own if len(own) > 2 else self._recent_seconds)
        return self._clock() + _MARGIN * pace * epochs <= self._deadline

    def may_explore(self, epochs: int, trial: Trial | None = None) -> bool:
        """Whether to work on a trial that is not the leader, and has that many epochs ahead of it."""
        return self.share_used() < _LEAST_SHARE_FOR_EXPLORING or self.has_time_for(epochs, trial)

    def share_used(self) -> float:
        """Return how much of the search's time has passed, which is 0 if it has no deadline."""
        return 0.0 if self._began is None else (self._clock() - self._began) / max(1e-9, self._deadline - self._began)
