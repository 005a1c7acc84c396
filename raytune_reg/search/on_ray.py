"""Runs trials with Ray Tune. Tune places and reuses the actors; the coordinator makes the decisions."""

import tempfile
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from raytune_reg.errors import first_line
from raytune_reg.results.checkpoints import Files
from raytune_reg.search import cluster, relay, resources
from raytune_reg.search.coordinator import Coordinator
from raytune_reg.search.job import INTERRUPTED, OUT_OF_TIME, Job
from raytune_reg.search.resources import Plan
from raytune_reg.search.signals import stop_requests
from raytune_reg.search.trial_actor import Assignment, TrialActor


def run_on_ray(coordinator: Coordinator, address: str | None, announce: Callable[[str], None]) -> None:
    config, trials = coordinator.space.default, coordinator.jobs_left
    machine = resources.local_machine(config.search)
    with (
        stop_requests() as stop,
        cluster.ray_session(address, int(machine["CPU"]), int(machine["GPU"])) as session,
        relay.reachable(coordinator.run.store) as files,
        tempfile.TemporaryDirectory() as scratch,
    ):
        plan = (resources.plan_locally if session.private else resources.plan_on_cluster)(config, trials)
        announce(str(plan))
        dispatch = _Dispatch(coordinator, plan, files, session, stop)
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
    """The coordinator in Tune's terms."""

    def __init__(
        self, coordinator: Coordinator, plan: Plan, files: Files, session: cluster.Session, stop: threading.Event
    ) -> None:
        self.coordinator = coordinator
        self.plan = plan
        self.files = files
        self.session = session
        self.stop = stop
        self._jobs: dict[str, Job] = {}
        self._shared: dict[int, ray.ObjectRef[Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its parts for snapshots, which nothing reads

    def assign(self, trial_id: str) -> Assignment | None:
        if not (job := self.coordinator.next_job()):
            return None
        self._jobs[trial_id] = job
        inputs = self.coordinator.inputs
        model, images = self._share(inputs.model(job.config)), self._share(inputs.images(job.config))
        return Assignment(job, self.plan, model, images, self.files, self.session.private)

    def report(self, trial_id: str, report: Any) -> bool:
        if isinstance(report, str):
            self.lose(trial_id, report)
        elif not self.coordinator.record(self._jobs[trial_id], report):
            del self._jobs[trial_id]
        return trial_id in self._jobs

    def lose(self, trial_id: str, cause: str) -> None:
        if job := self._jobs.pop(trial_id, None):
            self.coordinator.lose(job, cause)

    def should_stop(self) -> bool:
        coordinator = self.coordinator
        coordinator.run.refresh_table()
        if not coordinator.finished and (self.stop.is_set() or coordinator.overdue):
            coordinator.halt(INTERRUPTED if self.stop.is_set() else OUT_OF_TIME)
        elif not coordinator.finished:
            return False
        if self.session.ours:
            raise _Abandon
        return True

    def _share(self, value: Any) -> "ray.ObjectRef[Any]":
        if id(value) not in self._shared:
            self._shared[id(value)] = ray.put(value)
        return self._shared[id(value)]


class _Suggester(Searcher):
    def __init__(self, dispatch: _Dispatch) -> None:
        super().__init__()
        self.dispatch = dispatch

    def suggest(self, trial_id: str) -> Any:
        if assignment := self.dispatch.assign(trial_id):
            return {"assignment": assignment}
        # Not finished while a trial runs: it may be lost, and need a new start.
        return Searcher.FINISHED if self.dispatch.coordinator.finished else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass


class _Referee(FIFOScheduler):
    def __init__(self, dispatch: _Dispatch) -> None:
        super().__init__()
        self.dispatch = dispatch

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        return self.CONTINUE if self.dispatch.report(trial.trial_id, result["report"]) else self.STOP


class _Undertaker(tune.Callback):
    def __init__(self, dispatch: _Dispatch) -> None:
        self.dispatch = dispatch

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        error = trial.get_pickled_error()
        self.dispatch.lose(trial.trial_id, f"its worker was lost: {first_line(error) if error else 'no cause'}")


class _Stopper(tune.Stopper):
    def __init__(self, dispatch: _Dispatch) -> None:
        self.dispatch = dispatch

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.dispatch.should_stop()
