"""Runs many short, independent trainings as Ray tasks. Ray restarts a task if its node is lost."""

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
from raytune_reg.execution.ray.resources import Allocation
from raytune_reg.models.classifier import Classifier
from raytune_reg.training.trainer import TrialData

_Task = TypeVar("_Task", bound=tuple[Classifier, TrialData, Config, Any])
_POLL_SECONDS = 0.2


class TaskPool:
    def __init__(self, allocation: Allocation, session: cluster.Session) -> None:
        self.allocation = allocation
        self._shipper = shipping.Shipper(session.private)

    def __str__(self) -> str:
        return self.allocation.describe("episode")

    def run(
        self, work: Callable[..., Any], tasks: Sequence[_Task], must_stop: Callable[[], bool]
    ) -> Iterator[tuple[_Task, Any]]:
        """Start the tasks in order, and yield each with the result of `work(*task, device=...)` as it ends."""
        allocation, waiting = self.allocation, list(reversed(tasks))
        # Without max_calls=0, a worker with a GPU exits after each task.
        remote = ray.remote(num_cpus=allocation.cpus, num_gpus=allocation.gpus, max_calls=0)(_run)
        running: dict[Any, _Task] = {}
        try:
            while (waiting or running) and not must_stop():
                while waiting and len(running) < allocation.concurrency:
                    start, data, config, rest = task = waiting.pop()
                    shared = self._shipper.share(start, data)
                    running[remote.remote(work, allocation, shipping.user_methods(config), *shared, config, rest)] = (
                        task
                    )
                for ended in ray.wait(list(running), timeout=_POLL_SECONDS)[0]:
                    yield running.pop(ended), ray.get(ended)
        except ray.exceptions.RayError as error:
            raise SearchFailed(
                f"{cluster.last_line(error)}\nThe finished episodes are saved. Continue with --resume."
            ) from None
        finally:
            for reference in running:
                ray.cancel(reference, force=True)


@contextmanager
def open_task_pool(config: Config, address: str | None, tasks: int) -> Iterator[TaskPool]:
    with resources.allocated_session(config, address, tasks) as (session, allocation):
        yield TaskPool(replace(allocation, cpus=config.search.cpus_per_worker or 1), session)


def _run(work: Callable[..., Any], allocation: Allocation, user_methods: dict[str, Any], *task: Any) -> Any:
    torch.set_num_threads(allocation.cpus)
    methods.registered.update(user_methods)
    return work(*task, device=allocation.device)
