"""The state of a search, as it follows from the journal's events."""

import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from raytune_reg.config.schema import Config, parse_config
from raytune_reg.runs.events import EpochDone, EpochsShared, Event, RunHalted, RunOpened, TrialEnded, TrialStarted
from raytune_reg.settings import Metric, TrainSettings
from raytune_reg.tasks.val_scores import POSTERIOR_SCORE


def _rank_key(epoch: EpochDone) -> tuple[float, int]:
    # A small val split ties often, and of two equal scores the longer-trained model is the safer.
    return epoch.merit, 0 if epoch.partial else epoch.epoch


@dataclass(eq=False)
class Trial:
    start: TrialStarted
    epochs: list[EpochDone] = field(default_factory=list)
    best: EpochDone | None = None
    """The best epoch that it computed itself. A shared epoch's weights are kept only for the trial that computed it."""
    end: TrialEnded | None = None

    @property
    def number(self) -> int:
        return self.start.trial

    @cached_property
    def config(self) -> Config:
        return parse_config(self.start.config)

    @cached_property
    def train(self) -> TrainSettings:
        """The `train` section. Unlike the whole config, it can be parsed without importing the user's own methods."""
        return TrainSettings.model_validate(self.start.config["train"])

    @property
    def failed(self) -> bool:
        return self.end is not None and self.end.status == "failed"

    @property
    def pruned(self) -> bool:
        return self.end is not None and self.end.status == "pruned"

    @property
    def epochs_left(self) -> int:
        return self.planned_epochs - len(self.epochs)

    def copy(self) -> "Trial":
        """Return a trial whose list of epochs can grow without changing this one's."""
        copied = copy.copy(self)
        copied.epochs = list(self.epochs)
        return copied

    @property
    def score(self) -> float | None:
        return self.peak.score if self.peak and not self.failed else None

    @property
    def peak(self) -> EpochDone | None:
        """The best epoch, shared or not."""
        return max(self.contenders, key=_rank_key, default=self.best)

    @property
    def contenders(self) -> list[EpochDone]:
        """The epochs that may be chosen as the trial's result."""
        return self.epochs[-1:] if self.anneals else self.epochs

    @property
    def anneals(self) -> bool:
        """Whether only the last epoch counts. Under `one_cycle`, an earlier one that scores higher does so by luck."""
        return self.train.schedule == "one_cycle"

    @property
    def planned_epochs(self) -> int:
        return self.train.epochs


@dataclass
class History:
    space: dict[str, Any] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    start_digest: str | None = None
    halted: str | None = None
    epochs_trained: int = 0
    event_count: int = 0
    timeline: list[tuple[float, float]] = field(default_factory=list)
    """The run's seconds and the val score, for each computed epoch."""
    earlier_seconds: float = 0.0
    """The time that the commands before the latest one spent on this run."""
    opened_at: float = 0.0
    _latest: float = 0.0

    @property
    def metric(self) -> Metric:
        return self.trials[0].train.metric if self.trials else "accuracy"

    @property
    def selects_by_posterior(self) -> bool:
        return any(POSTERIOR_SCORE in trial.best.metrics for trial in self.trials if trial.best)

    def apply(self, event: Event) -> None:
        match event:
            case RunOpened():
                self.earlier_seconds += self._latest - self.opened_at
                self.space, self.halted, self.opened_at = event.space, None, event.time
                self.start_digest = event.start_digest
            case RunHalted():
                self.halted = event.reason
            case TrialStarted():
                self.trials.append(Trial(event))
            case EpochDone():
                trial = self.trials[event.trial]
                if not event.partial:
                    trial.epochs.append(event)
                    self.epochs_trained += 1
                    if event.score is not None:
                        self.timeline.append((self.seconds_at(event.time), event.score))
                if not trial.best or trial.best.partial or trial.anneals or _rank_key(event) > _rank_key(trial.best):
                    trial.best = event
            case EpochsShared():
                self.trials[event.trial].epochs += self.copies(event)
            case TrialEnded():
                self.trials[event.trial].end = event
        self.event_count += 1
        self._latest = event.time

    def seconds_at(self, moment: float) -> float:
        return self.earlier_seconds + moment - self.opened_at

    def trials_at_a_time(self) -> float:
        """Return the mean number of trials that trained at once, over the time in which any did."""
        spans = [(e.time - e.seconds, e.time) for trial in self.trials for e in trial.epochs if not e.shared]
        busy, covered = 0.0, 0.0
        for start, end in sorted(spans):
            busy, covered = busy + max(0.0, end - max(start, covered)), max(covered, end)
        return sum(end - start for start, end in spans) / busy

    def copies(self, event: EpochsShared) -> list[EpochDone]:
        own = {"trial": event.trial, "time": event.time, "seconds": 0.0, "shared": True}
        originals = self.trials[event.source].epochs[event.first - 1 : event.last]
        return [epoch.model_copy(update=own | {"metrics": epoch.metrics | event.scalars}) for epoch in originals]

    def ranking(self) -> list[Trial]:
        """List the trials that can win, best first. A failed one cannot, however well it scored before."""
        scored = [(_rank_key(trial.best), trial) for trial in self.trials if trial.best and not trial.failed]
        return [trial for _, trial in sorted(scored, key=lambda pair: pair[0], reverse=True)]

    def status(self, trial: Trial) -> str:
        if trial.end:
            return trial.end.status
        return "pruned" if self.halted else "running"
