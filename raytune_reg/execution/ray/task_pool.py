"""Runs many short, independent trainings as Ray tasks. Ray starts one again if its node is lost."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import ray
import torch

from raytune_reg import methods
from raytune_reg.config.schema import Config
from raytune_reg.errors import SearchFailed
from raytune_reg.execution.ray import cluster, resources, shipping
from raytune_reg.execution.ray.resources import Plan
from raytune_reg.models.classifier import Classifier
from raytune_reg.training.trainer import TrialData

_Task = TypeVar("_Task", bound=tuple[Classifier, TrialData, Config, Any])
_POLL_SECONDS = 0.2


class Spreader:
    def __init__(self, plan: Plan, session: cluster.Session) -> None:
        self.plan = plan
        self._shipper = shipping.Shipper(session.private)

    def __str__(self) -> str:
        return str(self.plan).replace("trial", "episode")

    def run(
        self, work: Callable[..., Any], tasks: Sequence[_Task], must_stop: Callable[[], bool]
    ) -> Iterator[tuple[_Task, Any]]:
        """Each task with what `work(*task, device=...)` returns, as they end. They start in their order."""
        plan, waiting = self.plan, list(reversed(tasks))
        remote = ray.remote(num_cpus=plan.cpus, num_gpus=plan.gpus, max_calls=0)(_run)  # or a GPU's worker would exit
        running: dict[Any, _Task] = {}
        try:
            while (waiting or running) and not must_stop():
                while waiting and len(running) < plan.concurrency:
                    start, data, config, rest = task = waiting.pop()
                    shared = self._shipper.share(start, data)
                    running[remote.remote(work, plan, shipping.user_methods(config), *shared, config, rest)] = task
                for ended in ray.wait(list(running), timeout=_POLL_SECONDS)[0]:
                    yield running.pop(ended), ray.get(ended)
        except ray.exceptions.RayError as error:
            raise SearchFailed(f"{cluster.last_line(error)}\nWhat has ended is saved; go on with --resume.") from None
        finally:
            for reference in running:
                ray.cancel(reference, force=True)


@contextmanager
def spreading(config: Config, address: str | None, tasks: int) -> Iterator[Spreader]:
    with resources.planned_session(config, address, tasks) as (session, plan):
        yield Spreader(replace(plan, cpus=config.search.cpus_per_worker or 1), session)


def _run(work: Callable[..., Any], plan: Plan, user_methods: dict[str, Any], *task: Any) -> Any:
    torch.set_num_threads(plan.cpus)
    methods.registered.update(user_methods)
    return work(*task, device=plan.device)
