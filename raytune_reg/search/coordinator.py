"""Decides which trial runs next and when one stops. It does not know where trials run."""

import time
from collections import Counter
from typing import Protocol

from raytune_reg.config.schema import Config
from raytune_reg.config.space import Point, Space
from raytune_reg.errors import UserError
from raytune_reg.models.classifier import Classifier
from raytune_reg.runs.events import OUT_OF_TIME, EpochDone, RunHalted, TrialEnded, TrialStarted
from raytune_reg.runs.history import Trial
from raytune_reg.runs.run_folder import RunFolder
from raytune_reg.search import pruning
from raytune_reg.search.jobs import MOST_RESTARTS, Fault, Job, Report
from raytune_reg.search.prefix_sharing import Sharing
from raytune_reg.search.proposer import Proposer
from raytune_reg.training.trainer import TrialData

_FOLLOWERS_PER_RUNNER = 3
"""Trials that wait for a twin's epochs. Each may come to hold a checkpoint."""


class TrialInputs(Protocol):
    def for_trial(self, config: Config) -> tuple[Classifier, TrialData]: ...
    def relabelling_scores(self, new_labels: dict[int, int]) -> dict[str, float]: ...


class Coordinator:
    """The `JobQueue` of a search."""

    def __init__(self, space: Space, inputs: TrialInputs, run: RunFolder, deadline: float | None) -> None:
        self.store = run.store
        self.space = space
        self.settings = space.default.search
        if space.trials == 1:
            self.settings = self.settings.model_copy(update={"prune": False, "share_epochs": False})
        self.inputs = inputs
        self.run = run
        self.history = run.history
        self.deadline = deadline
        self._proposer = Proposer(space, self.history)
        self.running: set[int] = set()
        self._restarts: Counter[int] = Counter()
        self._waiting = [trial for trial in self.history.trials if not trial.end]
        self.sharing = Sharing(space, self.history)
        for trial in self.history.trials if self.settings.share_epochs else []:
            for epoch in (epoch for epoch in trial.epochs if not epoch.shared):
                self.sharing.weigh_fork_point(trial, epoch)
        run.fork_points = self.sharing.fork_points()
        run.sweep_checkpoints()
        # A crash may have come between an epoch and its verdict.
        for trial in filter(self._judge, self._waiting):
            if trial.epochs and trial.epochs[-1].shared and not run.can_resume_from(trial.epochs[-1].checkpoint):
                run.record(TrialEnded(trial=trial.number, status="pruned", reason="its twin ended here"))
        self._share_with_waiting()

    @property
    def trial_limit(self) -> int:
        return self._proposer.trial_limit

    @property
    def jobs_left(self) -> int:
        """Not counting those that are running."""
        if self.history.halted:
            return 0
        return len(self._waiting) + max(0, self.trial_limit - len(self.history.trials))

    def inputs_for(self, config: Config) -> tuple[Classifier, TrialData]:
        return self.inputs.for_trial(config)

    def flush(self) -> None:
        self.run.refresh_table()

    def next_job(self) -> Job | None:
        """None if there is nothing to start now, which may change with the next report."""
        while self.jobs_left:
            if trial := next((trial for trial in self._waiting if not self._is_following(trial)), None):
                self._waiting.remove(trial)
                self.running.add(trial.number)
                latest = trial.epochs[-1] if trial.epochs else None
                return Job(trial.number, trial.config, latest, self.deadline)
            if not self._may_start_trial():
                break
            self._start_trial()
            self._share_with_waiting()
        return None

    def record(self, job: Job, report: Report) -> bool:
        """Returns whether the job should go on."""
        trial = self.history.trials[job.trial]
        match report:
            case EpochDone():
                self._restarts[job.trial] = 0
                by_our_clock = {"time": time.time(), "relabelled": None}
                self._record_epoch(trial, self._with_relabelling(report).model_copy(update=by_our_clock))
                if report.partial:
                    self.halt(OUT_OF_TIME)
                elif self._judge(trial) and (self._take_shared_epochs(trial) or self._is_following(trial)):
                    self._waiting.append(trial)
                self._share_with_waiting()
                if not (trial.end or trial in self._waiting or self.history.halted):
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

    def _start_trial(self) -> None:
        trials = self.history.trials
        if not (point := self._proposer.next_point()):
            return
        try:
            config = point.config()
            self.inputs_for(config)
        except UserError as error:  # values that are each fine alone, but not together
            self._record_start(point, self.space.default.training_tree())
            self.run.record(TrialEnded(trial=len(trials) - 1, status="failed", reason=str(error)))
            return
        self._record_start(point, config.training_tree())
        self._waiting.append(trials[-1])

    def _recover(self, trial: Trial, fault: Fault) -> None:
        self._restarts[trial.number] += 1
        if fault.retry and self._restarts[trial.number] < MOST_RESTARTS:
            self._waiting.append(trial)
        elif self.trial_limit == 1 and trial.epochs:
            self.halt(fault.cause)  # failing would delete the only model there is
        else:
            self.run.record(TrialEnded(trial=trial.number, status="failed", reason=fault.cause))

    def _with_relabelling(self, epoch: EpochDone) -> EpochDone:
        """With injected noise, how many new labels are right. It is shown, and never used to choose."""
        if epoch.relabelled is None or not self.space.default.data.noise.rate:
            return epoch
        scores = self.inputs.relabelling_scores(epoch.relabelled)
        metrics = epoch.metrics | {f"relabelling/{name}": float(score) for name, score in scores.items()}
        return epoch.model_copy(update={"metrics": metrics})

    def _record_start(self, point: Point, config: dict[str, object]) -> None:
        number = len(self.history.trials)
        self.run.record(TrialStarted(trial=number, params=point.params, searched=point.searched, config=config))

    def _judge(self, trial: Trial) -> bool:
        """Ends the trial if it is time, and returns whether it goes on."""
        if not trial.end and (end := pruning.verdict(trial, self.history.trials, self.settings)):
            self.run.record(end)
        return not trial.end

    def _may_start_trial(self) -> bool:
        count = len(self.history.trials)
        # The next stage starts from the best of this one.
        stage_must_end = self._proposer.next_opens_a_stage and bool(self.running)
        crowded = len(self._waiting) >= _FOLLOWERS_PER_RUNNER * max(1, len(self.running))
        return count < self.trial_limit and not stage_must_end and not crowded

    def _record_epoch(self, trial: Trial, epoch: EpochDone) -> None:
        if self.settings.share_epochs and not epoch.partial:
            self.sharing.weigh_fork_point(trial, epoch)
            self.run.fork_points = self.sharing.fork_points() if len(self.history.trials) < self.trial_limit else []
        self.run.record(epoch)

    def _is_following(self, trial: Trial) -> bool:
        runners = (self.history.trials[number] for number in self.running - {trial.number})
        return self.settings.share_epochs and any(self.sharing.is_about_to_repeat(trial, runner) for runner in runners)

    def _share_with_waiting(self) -> None:
        for trial in self._waiting:
            self._take_shared_epochs(trial)
        self._waiting = [trial for trial in self._waiting if not trial.end]

    def _take_shared_epochs(self, trial: Trial) -> bool:
        """Up to the epoch at which it ends, or else the last that it can go on from. Returns whether it took any."""
        if trial.end or not self.settings.share_epochs or not (offer := self.sharing.longest_offer(trial)):
            return False
        foreseen, last, end = Trial(trial.start, list(trial.epochs)), 0, None
        for epoch in self.history.copies(offer):
            foreseen.epochs.append(epoch)
            end = pruning.verdict(foreseen, self.history.trials, self.settings)
            last = epoch.epoch if end or self.run.can_resume_from(epoch.checkpoint) else last
            if end:
                break
        if last:
            self.run.record(offer.model_copy(update={"last": last}))
        if end:
            self.run.record(end.model_copy(update={"time": time.time()}))
        return last > 0
