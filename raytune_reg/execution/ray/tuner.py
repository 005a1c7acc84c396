"""Runs trials with Ray Tune. Tune places and reuses the actors; each job queue makes the decisions."""

import tempfile
import textwrap
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from raytune_reg.execution.ray import cluster, packing, relay, resources, shipping
from raytune_reg.execution.ray.resources import Plan
from raytune_reg.execution.ray.trial_actor import Assignment, TrialActor
from raytune_reg.execution.signals import stop_requests
from raytune_reg.runs.checkpoints import Files
from raytune_reg.runs.events import INTERRUPTED, OUT_OF_TIME
from raytune_reg.runs.store import Store
from raytune_reg.search.jobs import Fault, Job, JobQueue, Report, is_finished
from raytune_reg.training.hardware import pick_device

_SPARE_CORES = "spare-cores"


def run_on_ray(
    queues: Sequence[JobQueue],
    address: str | None,
    announce: Callable[[str], None],
    on_finished: Callable[[JobQueue], None] = lambda _: None,
) -> None:
    """Runs the searches side by side, with the resources that the first one asks for."""
    config, trials = queues[0].space.default, sum(queue.jobs_left for queue in queues)
    if config.search.gpus_per_worker == "measured":
        pick_device("cuda")
        share = packing.measured_gpu_share(queues[0])
        config = config.model_copy(update={"search": config.search.model_copy(update={"gpus_per_worker": share})})
    with (
        resources.planned_session(config, address, trials) as (session, plan),
        stop_requests() as stop,
        ExitStack() as stack,
        tempfile.TemporaryDirectory() as scratch,
    ):
        announce(str(plan))
        files = {each: stack.enter_context(relay.reachable(each.store)) for each in queues}
        flexible = session.private and plan.device == "cpu" and plan.workers == 1 and not config.search.cpus_per_worker
        dispatch = _Dispatch(files, plan, session, stop, on_finished, Store(scratch) if flexible else None)
        # A data-parallel trial's actor only relays. It stays on the head, and leaves the cores to its workers.
        needs = plan.bundle if plan.workers == 1 else {"node:__internal_head__": 0.001}
        with suppress(_Abandon), warnings.catch_warnings(action="ignore"):
            tune.Tuner(
                tune.with_resources(TrialActor, tune.PlacementGroupFactory([needs])),
                tune_config=tune.TuneConfig(
                    search_alg=_Suggester(dispatch),
                    scheduler=_Referee(dispatch),
                    num_samples=-1,
                    max_concurrent_trials=plan.concurrency,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    storage_path=scratch,
                    stop=_Stopper(dispatch),
                    callbacks=[_Undertaker(dispatch)],
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    verbose=0,
                ),
            ).fit()


class _Abandon(BaseException):
    """Leaves Tune without its clean-up, which waits for epochs in flight. Closing the session ends them."""


class _Dispatch:
    """The queues in Tune's terms."""

    def __init__(
        self,
        files: Mapping[JobQueue, Files],
        plan: Plan,
        session: cluster.Session,
        stop: threading.Event,
        on_finished: Callable[[JobQueue], None],
        board: Store | None,
    ) -> None:
        """With a `board`, a local folder, the last trials are offered the cores that fall idle."""
        self.board = board
        self.open = list(files)
        self.files = files
        self.plan = plan
        self.session = session
        self.stop = stop
        self.on_finished = on_finished
        self.storage_error: OSError | None = None
        self._jobs: dict[str, tuple[JobQueue, Job]] = {}
        self._shipper = shipping.Shipper(session.private)

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its parts for snapshots, which nothing reads

    def assign(self, trial_id: str) -> Assignment | None:
        # The least busy search goes first: TPE does best when it has seen the earlier trials end.
        for queue in sorted(self.open, key=lambda each: len(each.running)):
            if job := queue.next_job():
                self._jobs[trial_id] = queue, job
                files = self.files[queue]
                shared = self._shipper.share(*queue.inputs_for(job.config))
                spare_cores = Path(self.board.root, _SPARE_CORES) if self.board else None
                user_methods = shipping.user_methods(job.config)
                return Assignment(job, self.plan, shared, files, self.session.private, user_methods, spare_cores)
        return None

    def report(self, trial_id: str, report: Report) -> bool:
        """Returns whether the trial goes on."""
        if trial_id not in self._jobs:
            return False
        queue, job = self._jobs[trial_id]
        try:
            if queue.record(job, report):
                return True
        except OSError as error:  # Tune would bury it in a traceback
            self.storage_error = error
        del self._jobs[trial_id]
        if self.board and self._jobs and not any(each.jobs_left for each in self.open):
            self.board.write(_SPARE_CORES, b"%d" % (self.plan.cpus * self.plan.concurrency // len(self._jobs)))
        return False

    def should_stop(self) -> bool:
        if self.storage_error:
            raise self.storage_error
        for queue in list(self.open):
            queue.flush()
            if is_finished(queue):
                self.open.remove(queue)
                self.on_finished(queue)
        # Trials stop by themselves before the deadline, but one that is still starting up cannot.
        overdue = all(queue.deadline and time.time() > queue.deadline for queue in self.open)
        if not self.stop.is_set() and not overdue:
            return False
        for queue in self.open:
            queue.halt(INTERRUPTED if self.stop.is_set() else OUT_OF_TIME)
        if self.session.ours:
            raise _Abandon
        return True


class _Suggester(Searcher):
    def __init__(self, dispatch: _Dispatch) -> None:
        super().__init__()
        self.dispatch = dispatch

    def suggest(self, trial_id: str) -> Any:
        if assignment := self.dispatch.assign(trial_id):
            return {"assignment": assignment}
        # Not finished while a trial runs: it may be lost, and need a new start.
        return Searcher.FINISHED if all(is_finished(each) for each in self.dispatch.open) else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass


class _Referee(FIFOScheduler):
    def __init__(self, dispatch: _Dispatch) -> None:
        super().__init__()
        self.dispatch = dispatch

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        if self.dispatch.report(trial.trial_id, result["report"]):
            return self.CONTINUE
        trial.config["assignment"].inputs.clear()  # Tune keeps every config, and would pin these in the object store
        return self.STOP


class _Undertaker(tune.Callback):
    def __init__(self, dispatch: _Dispatch) -> None:
        self.dispatch = dispatch

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        # Tune's note has a heading, and then Ray's account of the death.
        note = Path(trial.error_file).read_text().rpartition("Failure #")[2].partition("\n")[2]
        cause = textwrap.shorten(note[max(0, note.rfind("Error: ")) :].removeprefix("Error: "), 600)
        self.dispatch.report(trial.trial_id, Fault(f"its worker was lost: {cause}", retry=True))


class _Stopper(tune.Stopper):
    def __init__(self, dispatch: _Dispatch) -> None:
        self.dispatch = dispatch

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.dispatch.should_stop()
