"""Decides which trial runs next and when one stops. It does not know where trials run."""

import time
from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING

from raytune_reg.config.schema import parse_config
from raytune_reg.config.space import Point, Space
from raytune_reg.errors import UserError
from raytune_reg.results.events import EpochDone, RunHalted, TrialEnded, TrialStarted
from raytune_reg.results.history import Trial
from raytune_reg.results.run_folder import RunFolder
from raytune_reg.search import pruning
from raytune_reg.search.inputs import Inputs
from raytune_reg.search.job import OUT_OF_TIME, Job, Report

if TYPE_CHECKING:
    from raytune_reg.search.sampler import Sampler

_MAX_RESTARTS = 3
"""Of one trial, with no epoch in between."""


class Coordinator:
    def __init__(self, space: Space, inputs: Inputs, run: RunFolder, deadline: float | None) -> None:
        self.space = space
        self.settings = space.default.search
        self.inputs = inputs
        self.run = run
        self.history = run.history
        self.deadline = deadline
        self.trial_limit = self.settings.trials if space.dimensions else 1
        self._running: set[int] = set()
        self._restarts: Counter[int] = Counter()
        self._waiting = [trial for trial in self.history.trials if not trial.end]
        # A crash may have come between an epoch and its verdict.
        self._waiting = [trial for trial in self._waiting if self._judge(trial)]

    @property
    def jobs_left(self) -> int:
        """Not counting those that are running."""
        if self.history.halted:
            return 0
        return len(self._waiting) + max(0, self.trial_limit - len(self.history.trials))

    @property
    def finished(self) -> bool:
        return not (self.jobs_left or self._running)

    @property
    def overdue(self) -> bool:
        """Trials stop by themselves before this; one that is still starting up cannot."""
        return self.deadline is not None and time.time() > self.deadline

    def next_job(self) -> Job | None:
        while self.jobs_left and not self._waiting:
            self._start_trial()
        if not self.jobs_left:
            return None
        trial = self._waiting.pop(0)
        self._running.add(trial.number)
        samples = self.inputs.samples
        return Job(
            trial=trial.number,
            config=parse_config(trial.start.config),
            resume_from=trial.epochs[-1] if trial.epochs else None,
            deadline=self.deadline,
            images_to_score=samples.count("val") + samples.count("test"),
        )

    def record(self, job: Job, report: Report) -> bool:
        """Returns whether the job should go on."""
        if isinstance(report, RunHalted):
            self.halt(report.reason)
        else:
            self.run.record(report.model_copy(update={"time": time.time()}))  # by one clock
        self._restarts[job.trial] = 0
        if isinstance(report, EpochDone) and report.partial:
            self.halt(OUT_OF_TIME)
        trial = self.history.trials[job.trial]
        if isinstance(report, EpochDone) and not report.partial and self._judge(trial) and not self.history.halted:
            return True
        self._running.discard(job.trial)
        return False

    def lose(self, job: Job, cause: str) -> None:
        """The job's worker or node is gone. It starts again from its checkpoint."""
        self._running.discard(job.trial)
        self._restarts[job.trial] += 1
        if self._restarts[job.trial] < _MAX_RESTARTS:
            self._waiting.append(self.history.trials[job.trial])
        else:
            self.run.record(TrialEnded(trial=job.trial, status="failed", reason=cause))

    def halt(self, reason: str) -> None:
        if not self.history.halted:
            self.run.record(RunHalted(reason=reason))

    def epochs_left(self) -> float:
        """An estimate, for the progress bar."""
        expected = 0.0
        for trial in self.history.trials:
            if not trial.end:
                unpruned = trial.planned_epochs - len(trial.epochs)
                pruned = pruning.expected_epochs(self.settings, trial.planned_epochs, len(trial.epochs))
                expected += pruned if trial.number else unpruned
        unstarted = max(0, self.trial_limit - len(self.history.trials))
        return expected + unstarted * pruning.expected_epochs(self.settings, self.space.default.train.epochs, 0)

    @cached_property
    def sampler(self) -> "Sampler":
        from raytune_reg.search.sampler import Sampler  # a single run needs no Optuna

        # Another seed on each resume, or the random first trials would be drawn again.
        return Sampler(self.space, self.space.default.train.seed * 1000 + len(self.history.trials))

    def _start_trial(self) -> None:
        trials = self.history.trials
        point = self.sampler.propose(trials) if trials else self.space.at({})
        if point is None:
            self.trial_limit = len(trials)
            return
        try:
            config = point.config()
            self.inputs.images(config)
        except UserError as error:  # values that are each fine alone, but not together
            self._record_start(point, self.space.default.training_tree())
            self.run.record(TrialEnded(trial=len(trials) - 1, status="failed", reason=str(error)))
            return
        self._record_start(point, config.training_tree())
        self._waiting.append(trials[-1])

    def _record_start(self, point: Point, config: dict[str, object]) -> None:
        number = len(self.history.trials)
        self.run.record(TrialStarted(trial=number, params=point.params, searched=point.searched, config=config))

    def _judge(self, trial: Trial) -> bool:
        """Ends the trial if it is time, and returns whether it goes on."""
        if len(trial.epochs) == trial.planned_epochs:
            self.run.record(TrialEnded(trial=trial.number, status="complete"))
        elif pruning.should_prune(trial, self.history.trials, self.settings):
            self.run.record(TrialEnded(trial=trial.number, status="pruned", reason="behind its rivals"))
        return not trial.end
