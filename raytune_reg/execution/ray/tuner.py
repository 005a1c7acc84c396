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

from raytune_reg.execution.ray import cluster, packing, private_api, relay, resources, shipping
from raytune_reg.execution.ray.assignment import Assignment
from raytune_reg.execution.ray.resources import Allocation
from raytune_reg.execution.ray.trial_actor import TrialActor
from raytune_reg.execution.signals import stop_requests
from raytune_reg.runs.checkpoints import Files
from raytune_reg.runs.events import INTERRUPTED, OUT_OF_TIME
from raytune_reg.runs.store import Store
from raytune_reg.search.jobs import Fault, Job, JobQueue, Report, is_finished
from raytune_reg.training.hardware import pick_device

_THREAD_COUNT_FILE = "thread-count"


def run_on_ray(
    queues: Sequence[JobQueue],
    address: str | None,
    announce: Callable[[str], None],
    on_finished: Callable[[JobQueue], None] = lambda _: None,
) -> None:
    """Run the searches side by side, with the resources that the first one asks for."""
    config, trials = queues[0].space.default, sum(queue.jobs_left for queue in queues)
    if config.search.gpus_per_worker == "measured":
        pick_device("cuda")
        share = packing.measured_gpu_share(queues[0])
        config = config.model_copy(update={"search": config.search.model_copy(update={"gpus_per_worker": share})})
    with (
        resources.allocated_session(config, address, trials) as (session, allocation),
        stop_requests() as stop,
        ExitStack() as stack,
        tempfile.TemporaryDirectory() as scratch,
    ):
        announce(allocation.describe("trial"))
        files = {each: stack.enter_context(relay.reachable(each.store)) for each in queues}
        on_local_cores = session.private and allocation.device == "cpu" and allocation.workers == 1
        shared_folder = Store(scratch) if on_local_cores and not config.search.cpus_per_worker else None
        dispatcher = _Dispatcher(files, allocation, session, stop, on_finished, shared_folder)
        # A data-parallel trial's actor only relays reports. It stays on the head, and leaves the cores to its workers.
        bundle = allocation.bundle if allocation.workers == 1 else {private_api.HEAD_NODE_RESOURCE: 0.001}
        with suppress(_ExitTune), warnings.catch_warnings(action="ignore"):
            tune.Tuner(
                tune.with_resources(TrialActor, tune.PlacementGroupFactory([bundle])),
                tune_config=tune.TuneConfig(
                    search_alg=_JobSearcher(dispatcher),
                    scheduler=_TrialScheduler(dispatcher),
                    num_samples=-1,
                    max_concurrent_trials=allocation.concurrency,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    storage_path=scratch,
                    stop=_Stopper(dispatcher),
                    callbacks=[_LostWorkerCallback(dispatcher)],
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    verbose=0,
                ),
            ).fit()


class _ExitTune(BaseException):
    """Leaves Tune without its clean-up, which waits for epochs in flight. Closing the session ends them."""


class _Dispatcher:
    """Hands the queues' jobs to Tune's trials, and the trials' reports back to the queues."""

    def __init__(
        self,
        files: Mapping[JobQueue, Files],
        allocation: Allocation,
        session: cluster.Session,
        stop: threading.Event,
        on_finished: Callable[[JobQueue], None],
        shared_folder: Store | None,
    ) -> None:
        """If there is a `shared_folder`, a file in it offers the idle cores to the last trials."""
        self.shared_folder = shared_folder
        self.open_queues = list(files)
        self.files = files
        self.allocation = allocation
        self.session = session
        self.stop = stop
        self.on_finished = on_finished
        self.storage_error: OSError | None = None
        self._jobs: dict[str, tuple[JobQueue, Job]] = {}
        self._offered_threads = allocation.cpus
        self._shipper = shipping.Shipper(session.private)

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its parts for snapshots, which nothing reads

    def assign(self, trial_id: str) -> Assignment | None:
        """Give a Tune trial the next job. Return None if no job is ready."""
        # The least busy search goes first: TPE does best when it has seen the earlier trials end.
        for queue in sorted(self.open_queues, key=lambda each: len(each.running)):
            if job := queue.next_job():
                self._jobs[trial_id] = queue, job
                files = self.files[queue]
                shared = self._shipper.share(*queue.inputs_for(job.config))
                thread_count_file = Path(self.shared_folder.root, _THREAD_COUNT_FILE) if self.shared_folder else None
                user_methods = shipping.user_methods(job.config)
                return Assignment(
                    job, self.allocation, shared, files, self.session.private, user_methods, thread_count_file
                )
        return None

    def report(self, trial_id: str, report: Report) -> bool:
        """Record a report, and return whether the trial continues."""
        if trial_id not in self._jobs:
            return False
        queue, job = self._jobs[trial_id]
        try:
            if queue.record(job, report):
                return True
        except OSError as error:  # Tune would bury it in a traceback
            self.storage_error = error
        del self._jobs[trial_id]
        return False

    def offer_idle_cores(self) -> None:
        """While no job is waiting for a worker, the running ones share all the cores."""
        threads = self.allocation.cpus
        if self._jobs and not any(queue.jobs_left for queue in self.open_queues):
            threads = threads * self.allocation.concurrency // len(self._jobs)
        if self.shared_folder and threads != self._offered_threads:
            self.shared_folder.write(_THREAD_COUNT_FILE, b"%d" % threads)
            self._offered_threads = threads

    def should_stop(self) -> bool:
        """Close the finished queues, and return whether a signal or the deadline stops the others."""
        if self.storage_error:
            raise self.storage_error
        for queue in list(self.open_queues):
            queue.flush()
            if is_finished(queue):
                self.open_queues.remove(queue)
                self.on_finished(queue)
        self.offer_idle_cores()
        # Trials stop by themselves before the deadline, but one that is still starting up cannot.
        overdue = all(queue.deadline and time.time() > queue.deadline for queue in self.open_queues)
        if not self.stop.is_set() and not overdue:
            return False
        for queue in self.open_queues:
            queue.halt(INTERRUPTED if self.stop.is_set() else OUT_OF_TIME)
        if self.session.owned:
            raise _ExitTune
        return True


class _JobSearcher(Searcher):
    """Gives Tune the next job in place of a sampled config."""

    def __init__(self, dispatcher: _Dispatcher) -> None:
        super().__init__()
        self.dispatcher = dispatcher

    def suggest(self, trial_id: str) -> Any:
        if assignment := self.dispatcher.assign(trial_id):
            return {"assignment": assignment}
        # The search stays open while a trial runs, because a lost trial must be started again.
        return Searcher.FINISHED if all(is_finished(each) for each in self.dispatcher.open_queues) else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass


class _TrialScheduler(FIFOScheduler):
    """Continues or stops a trial after each epoch, as its queue decides."""

    def __init__(self, dispatcher: _Dispatcher) -> None:
        super().__init__()
        self.dispatcher = dispatcher
        self._idle_actors = 0

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Give a free actor to the newest trial. An older one has an actor starting, which Tune would throw away."""
        return next((trial for trial in reversed(tune_controller.get_trials()) if trial.status == Trial.PENDING), None)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        goes_on = self.dispatcher.report(trial.trial_id, result["report"])
        # A new actor takes seconds to start, and while the old one shuts down, an autoscaler adds a node for it.
        has_jobs_left = any(queue.jobs_left for queue in self.dispatcher.open_queues)
        wanted = self.dispatcher.allocation.concurrency if has_jobs_left else 0
        private_api.allow_idle_actors(tune_controller, trial, wanted - self._idle_actors)
        self._idle_actors = wanted
        if goes_on:
            return self.CONTINUE
        trial.config["assignment"].inputs.clear()  # Tune keeps every config, and would pin these in the object store
        return self.STOP


class _LostWorkerCallback(tune.Callback):
    """Tells a queue that a trial's worker has died, so that the trial can be retried."""

    def __init__(self, dispatcher: _Dispatcher) -> None:
        self.dispatcher = dispatcher

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        # Tune's error file has a heading for each failure, followed by Ray's message.
        message = Path(trial.error_file).read_text().rpartition("Failure #")[2].partition("\n")[2]
        cause = textwrap.shorten(message[max(0, message.rfind("Error: ")) :].removeprefix("Error: "), 600)
        self.dispatcher.report(trial.trial_id, Fault(f"its worker was lost: {cause}", retry=True))


class _Stopper(tune.Stopper):
    def __init__(self, dispatcher: _Dispatcher) -> None:
        self.dispatcher = dispatcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.dispatcher.should_stop()
