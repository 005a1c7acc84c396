"""Decides which trial runs next and when one stops. It does not know where trials run."""

import time
from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING

from raytune_reg.config.distributions import Params
from raytune_reg.config.schema import parse_config
from raytune_reg.config.space import Point, Space
from raytune_reg.errors import UserError
from raytune_reg.results.events import EpochDone, RunHalted, TrialEnded, TrialStarted
from raytune_reg.results.history import Trial
from raytune_reg.results.run_folder import RunFolder
from raytune_reg.search import pruning
from raytune_reg.search.inputs import Inputs
from raytune_reg.search.job import OUT_OF_TIME, Fault, Job, Report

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
        self.trial_limit = space.trials
        self._current_stage = self._stage(max(0, len(self.history.trials) - 1))
        self._earliest_stage = 0
        self.running: set[int] = set()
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
        return not (self.jobs_left or self.running)

    @property
    def overdue(self) -> bool:
        """Trials stop by themselves before this; one that is still starting up cannot."""
        return self.deadline is not None and time.time() > self.deadline

    def next_job(self) -> Job | None:
        while self.jobs_left and not self._waiting:
            if max(self._stage(len(self.history.trials)), self._earliest_stage) > self._current_stage and self.running:
                return None  # the next stage starts from the best of this one
            self._start_trial()
        if not self.jobs_left:
            return None
        trial = self._waiting.pop(0)
        self.running.add(trial.number)
        return Job(
            trial=trial.number,
            config=parse_config(trial.start.config),
            resume_from=trial.epochs[-1] if trial.epochs else None,
            deadline=self.deadline,
        )

    def record(self, job: Job, report: Report) -> bool:
        """Returns whether the job should go on."""
        trial = self.history.trials[job.trial]
        match report:
            case EpochDone():
                self._restarts[job.trial] = 0
                by_our_clock = {"time": time.time(), "relabelled": None}
                self.run.record(self._with_relabelling(report).model_copy(update=by_our_clock))
                if report.partial:
                    self.halt(OUT_OF_TIME)
                elif self._judge(trial) and not self.history.halted:
                    return True
            case TrialEnded():
                self.run.record(report.model_copy(update={"time": time.time()}))
            case RunHalted():
                self.halt(report.reason)
            case Fault():
                self._recover(trial, report)
        self.running.discard(job.trial)
        return False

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
        self._current_stage = max(self._stage(len(trials)), self._earliest_stage)
        point = self.sampler.propose(trials, self._fixed_params()) if trials else self.space.at({})
        if point is None:  # this stage's configs are used up
            self._earliest_stage = self._current_stage + 1
            if self._earliest_stage >= len(self.settings.stages):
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

    def _recover(self, trial: Trial, fault: Fault) -> None:
        self._restarts[trial.number] += 1
        if fault.retry and self._restarts[trial.number] < _MAX_RESTARTS:
            self._waiting.append(trial)
        elif self.trial_limit == 1 and trial.epochs:
            self.halt(fault.cause)  # failing would delete the only model there is
        else:
            self.run.record(TrialEnded(trial=trial.number, status="failed", reason=fault.cause))

    def _stage(self, trial: int) -> int:
        return min(trial, self.space.trials - 1) * len(self.settings.stages) // self.space.trials

    def _fixed_params(self) -> Params:
        """In a search by stages, the keys of the other stages keep the values of the best trial so far."""
        stages, best = self.settings.stages, self.history.ranking()[:1]
        others = [stage for index, stage in enumerate(stages) if index != self._current_stage]
        return {
            dimension.name: (best[0].start.params if best else {}).get(dimension.name, dimension.default)
            for dimension in self.space.dimensions
            if any(map(dimension.is_under, others))
        }

    def _with_relabelling(self, epoch: EpochDone) -> EpochDone:
        """With injected noise, how many new labels are right. It is shown, and never used to choose."""
        if epoch.relabelled is None or not self.space.default.data.noise.rate:
            return epoch
        truth, changed = self.inputs.samples.true_train_labels, len(epoch.relabelled)
        right = sum(int(truth[image] == label) for image, label in epoch.relabelled.items())
        scores = {"changed": changed, "right": right} | ({"precision": right / changed} if changed else {})
        metrics = epoch.metrics | {f"relabelling/{name}": float(score) for name, score in scores.items()}
        return epoch.model_copy(update={"metrics": metrics})

    def _record_start(self, point: Point, config: dict[str, object]) -> None:
        number = len(self.history.trials)
        self.run.record(TrialStarted(trial=number, params=point.params, searched=point.searched, config=config))

    def _judge(self, trial: Trial) -> bool:
        """Ends the trial if it is time, and returns whether it goes on."""
        if len(trial.epochs) == trial.planned_epochs:
            self.run.record(TrialEnded(trial=trial.number, status="complete"))
        elif pruning.out_of_patience(trial):
            self.run.record(TrialEnded(trial=trial.number, status="complete", reason="stopped improving"))
        elif pruning.should_prune(trial, self.history.trials, self.settings):
            self.run.record(TrialEnded(trial=trial.number, status="pruned", reason="behind its rivals"))
        return not trial.end
