"""Runs a search as a queue of jobs, and records all that happens in the journal. It does not know where jobs run."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Protocol

from raytune_reg.config.schema import Config
from raytune_reg.config.space import Point, Space
from raytune_reg.errors import UserError
from raytune_reg.models.classifier import Classifier
from raytune_reg.runs.events import OUT_OF_TIME, EpochDone, Event, RunHalted, TrialEnded, TrialStarted
from raytune_reg.runs.history import Trial
from raytune_reg.runs.run_folder import RunFolder
from raytune_reg.search import onsets, pruning
from raytune_reg.search.jobs import MOST_RESTARTS, Fault, Job, Report
from raytune_reg.search.pacing import Pacer
from raytune_reg.search.prefix_sharing import PrefixSharing
from raytune_reg.search.proposer import Proposer
from raytune_reg.search.scheduler import NewTrial, Scheduler
from raytune_reg.search.tree import Tree
from raytune_reg.training.trainer import TrialData

_MOST_TRIALS = 500
"""The limit of a search that has a time budget and no number of trials."""
_FOLLOWERS_PER_RUNNER = 3
"""How many trials may wait for the epochs of each running one. Each may come to hold a checkpoint."""


class TrialInputs(Protocol):
    def for_trial(self, config: Config) -> tuple[Classifier, TrialData]: ...
    def relabelling_scores(self, new_labels: dict[int, int]) -> dict[str, float]: ...


class Coordinator:
    """The `JobQueue` of a search."""

    def __init__(
        self,
        space: Space,
        inputs: TrialInputs,
        run: RunFolder,
        deadline: float | None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.space, self.run, self.deadline = space, run, deadline
        self.history, self.store = run.history, run.store
        self.running: set[int] = set()
        self.settings = space.default.search
        if space.trials == 1:
            self.settings = self.settings.model_copy(update={"prune": False, "share_epochs": False})
        self._inputs, self._clock = inputs, clock
        self._proposer = Proposer(space, self.history, partial(onsets.acted_params, space))
        self._pacer = Pacer(deadline, clock)
        self._tree = Tree(space, self.history, self._pacer, run.can_resume_from)
        self._sharing = PrefixSharing(self.history, self._tree.likely_configs)
        self._scheduler = Scheduler(space, self.history, pruning.Pruner(self.history, self.settings), self._pacer)
        self._restarts: Counter[int] = Counter()
        self._has_idle_worker = False
        self._take_up_earlier_trials()

    @property
    def trial_limit(self) -> int | None:
        """None while the time budget alone decides how many trials there will be."""
        count = len(self.history.trials)
        if not self.space.is_open_ended or self._proposer.is_exhausted:
            return self._proposer.trial_limit
        # If the usual number of trials has given no epoch, more would only fail in the same way.
        return None if count < (_MOST_TRIALS if self.history.epochs_trained else self.space.trials) else count

    @property
    def jobs_left(self) -> int:
        return 0 if self.history.halted else len(self._runnable()) + self._trials_to_start()

    def inputs_for(self, config: Config) -> tuple[Classifier, TrialData]:
        return self._inputs.for_trial(config)

    def next_job(self) -> Job | None:
        while not self.history.halted:
            new = self._new_trial()
            if trial := self._scheduler.next_trial(self._ready(), new):
                self.running.add(trial.number)
                self._has_idle_worker = False
                return Job(trial.number, trial.config, trial.epochs[-1] if trial.epochs else None, self.deadline)
            if not new:
                break
            self._start_trial()
            self._update_waiting_trials()
        self._has_idle_worker = bool(self.running)
        self._close_if_out_of_time()
        return None

    def record(self, job: Job, report: Report) -> bool:
        trial = self.history.trials[job.trial]
        match report:
            case EpochDone():
                if self._record_epoch(trial, report):
                    return True
            case TrialEnded() if self.trial_limit == 1 and trial.epochs:
                # A single run that diverges late still has its best epoch.
                self._record(report.model_copy(update={"status": "complete"}))
            case TrialEnded():
                self._record(report)
            case RunHalted():
                self.halt(report.reason)
            case Fault():
                self._recover(trial, report)
        self.running.discard(job.trial)
        self._close_if_out_of_time()
        return False

    def halt(self, reason: str) -> None:
        if not self.history.halted:
            self._record(RunHalted(reason=reason))

    def flush(self) -> None:
        self._close_if_out_of_time()
        self.run.refresh_table()

    def epochs_left(self) -> float:
        """Estimate how many more epochs will be computed, for the progress bar."""
        expected = 0.0
        for trial in (trial for trial in self.history.trials if not trial.end):
            if_pruned = pruning.expected_epochs(self.settings, trial.planned_epochs, len(trial.epochs))
            expected += if_pruned if trial.number else trial.epochs_left
        unstarted = self._trials_to_start()
        return expected + unstarted * pruning.expected_epochs(self.settings, self.space.default.train.epochs, 0)

    def _take_up_earlier_trials(self) -> None:
        for trial in self.history.trials if self.settings.share_epochs else []:
            for epoch in (epoch for epoch in trial.epochs if not epoch.shared):
                self._sharing.note_epoch(trial, epoch)
        self.run.fork_points = self._fork_points()
        self.run.sweep_checkpoints()
        # A crash may have come between an epoch and its verdict.
        for trial in filter(self._judge, self._waiting()):
            if trial.epochs and trial.epochs[-1].shared and not self.run.can_resume_from(trial.epochs[-1].checkpoint):
                self._record(TrialEnded(trial=trial.number, status="pruned", reason="an identical trial ended here"))
        self._update_waiting_trials()

    def _record(self, event: Event) -> None:
        """Workers' clocks may differ, so every event takes the driver's time."""
        self.run.record(event.model_copy(update={"time": self._clock()}))

    def _record_epoch(self, trial: Trial, epoch: EpochDone) -> bool:
        """Return whether the trial keeps its worker."""
        self._restarts[trial.number] = 0
        if epoch.relabelled is not None and self.space.default.data.noise.rate:
            # These are shown, and never used to choose.
            scores = self._inputs.relabelling_scores(epoch.relabelled).items()
            epoch = epoch.model_copy(update={"metrics": epoch.metrics | {f"relabelling/{k}": x for k, x in scores}})
        if self.settings.share_epochs and not epoch.partial:
            self._sharing.note_epoch(trial, epoch)
            self.run.fork_points = self._fork_points()
        self._record(epoch.model_copy(update={"relabelled": None}))
        if epoch.partial:
            self.halt(OUT_OF_TIME)
            return False
        self._pacer.note_epoch(epoch.seconds)
        for follower in self._waiting():  # before a verdict can delete the new checkpoint
            self._take_shared_epochs(follower)
        goes_on = self._judge(trial) and not (self._take_shared_epochs(trial) or self._is_following(trial))
        self._update_waiting_trials()
        if not goes_on or self.history.halted:
            return False
        if self._has_idle_worker:  # it will take whatever waits, and a second idle worker would be shut down
            return self._scheduler.may_run(trial)
        return not self._scheduler.should_pause(trial, self._ready(), self._new_trial())

    def _recover(self, trial: Trial, fault: Fault) -> None:
        self._restarts[trial.number] += 1
        if fault.retry and self._restarts[trial.number] < MOST_RESTARTS:
            return
        if self.trial_limit == 1 and trial.epochs:
            self.halt(fault.cause)  # failing would delete the only model there is
        else:
            self._record(TrialEnded(trial=trial.number, status="failed", reason=fault.cause))

    def _waiting(self) -> list[Trial]:
        return [trial for trial in self.history.trials if not trial.end and trial.number not in self.running]

    def _runnable(self) -> list[Trial]:
        return list(filter(self._scheduler.may_run, self._waiting()))

    def _ready(self) -> list[Trial]:
        return [trial for trial in self._runnable() if not self._is_following(trial)]

    def _judge(self, trial: Trial) -> bool:
        """End the trial if it is time, and return whether it stays open."""
        if not trial.end and (end := self._scheduler.verdict(trial)):
            self._record(end)
        return not trial.end

    def _update_waiting_trials(self) -> None:
        for trial in filter(self._judge, self._waiting()):
            self._take_shared_epochs(trial)

    def _close_if_out_of_time(self) -> None:
        """End a search that has trials left, but no time for any of them."""
        if self.running or self.history.halted or self.jobs_left:
            return
        waiting = self._waiting()
        if self.space.is_open_ended and not (waiting and self._scheduler.is_default_cut_short()):
            for trial in waiting:
                self._record(TrialEnded(trial=trial.number, status="pruned", reason=OUT_OF_TIME))
        elif waiting or len(self.history.trials) < self._proposer.trial_limit:
            self.halt(OUT_OF_TIME)

    def _trials_to_start(self) -> int:
        if not self._scheduler.has_time_for_new_trial(self._next_fork() or 0):
            return 0
        limit = self.trial_limit
        return self.space.trials if limit is None else max(0, limit - len(self.history.trials))

    def _new_trial(self) -> NewTrial | None:
        # The next stage starts from the best trial of this one.
        stage_must_end = self._proposer.next_opens_a_stage and bool(self.running or self._runnable())
        crowded = sum(map(self._is_following, self._waiting())) >= _FOLLOWERS_PER_RUNNER * max(1, len(self.running))
        return NewTrial(self._next_fork()) if self._trials_to_start() and not stage_must_end and not crowded else None

    def _next_fork(self) -> int | None:
        return self._tree.next_fork(self._scheduler.leader()) if self.history.trials else None

    def _start_trial(self) -> None:
        requests = self._tree.requests(self._scheduler.leader()) if self.history.trials else ()
        if not (point := self._proposer.next_point(requests)):
            return
        try:
            config = point.config()
            self.inputs_for(config)
        except UserError as error:  # values that are each fine alone, but not together
            self._record_start(point, self.space.default)
            self._record(TrialEnded(trial=len(self.history.trials) - 1, status="failed", reason=str(error)))
        else:
            self._record_start(point, config)

    def _record_start(self, point: Point, config: Config) -> None:
        number, tree = len(self.history.trials), config.training_tree()
        self._record(TrialStarted(trial=number, params=point.params, searched=point.searched, config=tree))

    def _fork_points(self) -> list[str]:
        trunks = self.history.trials
        if trunks and self._tree.has_branches:
            trunks = [*{self._scheduler.leader(), *(trial for trial in trunks if not trial.end)}]
        more_to_come = self.trial_limit is None or len(self.history.trials) < self.trial_limit
        return self._sharing.fork_points(trunks) if more_to_come else []

    def _is_following(self, trial: Trial) -> bool:
        """Whether a running trial is computing this trial's next epoch."""
        runners = (self.history.trials[number] for number in self.running - {trial.number})
        return self.settings.share_epochs and any(self._sharing.is_about_to_repeat(trial, other) for other in runners)

    def _take_shared_epochs(self, trial: Trial) -> bool:
        """Take epochs until the trial ends, or else up to the last checkpoint. Return whether it took any."""
        if trial.end or not self.settings.share_epochs or not (offer := self._sharing.longest_offer(trial)):
            return False
        foreseen, last, end = trial.copy(), 0, None
        for epoch in self.history.copies(offer.model_copy(update={"time": self._clock()})):
            foreseen.epochs.append(epoch)
            end = self._scheduler.verdict(foreseen)
            if end or self.run.can_resume_from(epoch.checkpoint):
                last = epoch.epoch
            if end:
                break
        if last:
            self._record(offer.model_copy(update={"last": last}))
        if end:
            self._record(end)
        return last > 0
