"""The interface for running jobs, and the one place that chooses between the calling process and Ray."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from raytune_reg.config.space import Space
from raytune_reg.execution.local import LocalExecutor
from raytune_reg.search.jobs import JobQueue

RAY_START_SECONDS = 20.0
"""About how long Ray and its workers take to start."""


class Executor(Protocol):
    @property
    def start_seconds(self) -> float:
        """About how long it takes until a first job trains."""

    def run(self, queues: Sequence[JobQueue], on_finished: Callable[[JobQueue], None] = ...) -> None:
        """Run jobs until every queue has finished or halted."""

    def for_single_job(self) -> "Executor":
        """Return the executor for one more job of the same run, such as a refit."""


@dataclass(frozen=True)
class RayExecutor:
    address: str | None
    announce: Callable[[str], None]
    even_for_one_job: bool
    """True on a cluster, and for data-parallel trials."""
    start_seconds = RAY_START_SECONDS

    def run(self, queues: Sequence[JobQueue], on_finished: Callable[[JobQueue], None] = lambda _: None) -> None:
        from raytune_reg.execution.ray.tuner import run_on_ray

        run_on_ray(queues, self.address, self.announce, on_finished)

    def for_single_job(self) -> Executor:
        return RayExecutor(self.address, lambda _: None, True) if self.even_for_one_job else LocalExecutor()


def choose_executor(
    spaces: Sequence[Space], address: str | None, seconds_left: float, announce: Callable[[str], None]
) -> Executor:
    """Use Ray where it is asked for, and where it can run trials side by side for longer than it takes to start."""
    settings = spaces[0].default.search
    if address or "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ or settings.workers_per_trial > 1:
        return RayExecutor(address, announce, even_for_one_job=True)
    # A head on cached features trains in less time than Ray takes to start.
    trains_backbone = any(not config.trains_head_only for space in spaces for config in space.corners())
    has_session = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    needs_placing = settings.concurrency != 1 or settings.gpus_per_worker is not None or has_session
    several = sum(space.trials for space in spaces) > 1
    if several and trains_backbone and needs_placing and seconds_left > RAY_START_SECONDS:
        return RayExecutor(None, announce, even_for_one_job=False)
    return LocalExecutor()
