"""The refit stage: with `search.finish.use_val`, the selected model is trained further on train and val."""

import copy
import math
import statistics
import tempfile
from dataclasses import dataclass

from raytune_reg.config.schema import Config
from raytune_reg.config.space import Space
from raytune_reg.execution.executor import Executor
from raytune_reg.models.classifier import Classifier
from raytune_reg.pipeline.budget import Budget
from raytune_reg.pipeline.inputs import TRAIN_AND_VAL, Inputs
from raytune_reg.pipeline.select import Selection, Weights
from raytune_reg.runs import checkpoints
from raytune_reg.runs.events import INTERRUPTED, EpochDone, RunHalted
from raytune_reg.runs.history import History
from raytune_reg.runs.store import Store
from raytune_reg.search.jobs import MOST_RESTARTS, Fault, Job, Report
from raytune_reg.training.trainer import MARGINS, TrialData

REFIT_SHARE = 0.5
"""The refit's epochs, as a share of the winner's."""
_REFIT_LR = 0.5


@dataclass(frozen=True)
class FinalWeights:
    weights: Weights
    trained_on_val: bool = False
    refit_epochs: int = 0
    interrupted: bool = False


def refit_model(
    selection: Selection, space: Space, history: History, inputs: Inputs, budget: Budget, executor: Executor
) -> FinalWeights:
    """Refit for as many epochs as there is time for. If there is no refit, return the selected weights."""
    config, finish = selection.trial.config, space.default.search.finish
    unchanged = FinalWeights(selection.winner.weights)
    if not (finish and finish.use_val and inputs.samples.count("val")) or history.halted == INTERRUPTED:
        return unchanged
    if not selection.soup:  # the probe's head won, so fit that again
        return FinalWeights(inputs.for_trial(config, TRAIN_AND_VAL)[0].net.state_dict(), trained_on_val=True)
    if all(epoch.shared for epoch in selection.trial.epochs):  # its weights are from part of a first epoch
        return unchanged
    executor = executor.for_single_job()
    limits = _epoch_seconds(selection, history, inputs, executor), executor.start_seconds
    wanted = math.ceil(REFIT_SHARE * config.train.epochs)
    if budget.epochs_that_fit(space, *limits, wanted) < 1:
        return unchanged
    start, data = inputs.for_trial(config, TRAIN_AND_VAL)
    start, epochs = copy.deepcopy(start), max(1, budget.epochs_that_fit(space, *limits, wanted))
    start.net.load_state_dict(selection.winner.weights, strict=False)
    with tempfile.TemporaryDirectory() as scratch:
        refit = _Refit(_refit_space(config, space, epochs), start, data, Store(scratch), budget.refit_deadline(space))
        executor.run([refit])
        # A refit that stopped at a high learning rate could be worse than the model it started from.
        if not refit.latest or refit.latest.epoch < epochs:
            return FinalWeights(selection.winner.weights, interrupted=refit.halted == INTERRUPTED)
        weights = checkpoints.load(refit.store, refit.latest.checkpoint, "weights")
    del weights[MARGINS]
    return FinalWeights(weights, trained_on_val=True, refit_epochs=epochs)


def _epoch_seconds(selection: Selection, history: History, inputs: Inputs, executor: Executor) -> float:
    seconds = statistics.mean(epoch.seconds for epoch in selection.trial.epochs if not epoch.shared)
    if not executor.start_seconds and inputs.device == "cpu":  # in this process it gets the cores that trials shared
        seconds *= min(1.0, 1.15 / history.trials_at_a_time())
    return seconds * (1 + inputs.samples.count("val") / inputs.samples.count("train"))


def _refit_space(config: Config, space: Space, epochs: int) -> Space:
    tree = config.training_tree()
    tree["search"] = space.default.search.model_dump(mode="json", exclude={"stages", "starts"})
    tree["train"] |= {"epochs": epochs, "lr": _REFIT_LR * config.train.lr, "schedule": "one_cycle"}
    tree["train"] |= {"patience": None, "device": space.default.train.device}
    return Space(tree)


class _Refit:
    """A `JobQueue` of one job, which starts again from its latest epoch if its worker is lost."""

    def __init__(self, space: Space, start: Classifier, data: TrialData, store: Store, deadline: float | None) -> None:
        self.space, self.store, self.deadline = space, store, deadline
        self.running: set[int] = set()
        self.jobs_left = 1
        self.latest: EpochDone | None = None
        self.halted: str | None = None
        self._inputs, self._restarts = (start, data), 0

    def next_job(self) -> Job | None:
        if not self.jobs_left:
            return None
        self.jobs_left, self.running = 0, {0}
        return Job(0, self.space.default, self.latest, self.deadline)

    def inputs_for(self, config: Config) -> tuple[Classifier, TrialData]:
        return self._inputs

    def record(self, job: Job, report: Report) -> bool:
        match report:
            case EpochDone(partial=False):
                if self.latest:
                    checkpoints.delete(self.store, self.latest.checkpoint)
                self.latest, self._restarts = report, 0
                if report.epoch < job.config.train.epochs:
                    return True
            case RunHalted():
                self.halt(report.reason)
            case Fault(retry=True):
                self._restarts += 1
                self.jobs_left = int(self._restarts < MOST_RESTARTS)
        self.running.clear()
        return False

    def halt(self, reason: str) -> None:
        self.halted, self.jobs_left = reason, 0

    def flush(self) -> None:
        pass
