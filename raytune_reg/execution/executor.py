"""Chooses where a search's trials run."""

import time
from collections.abc import Callable

from raytune_reg import imports
from raytune_reg.execution.local import run_in_process
from raytune_reg.pipeline.timing import RAY_SECONDS
from raytune_reg.search.coordinator import Coordinator


def run_trials(search: Coordinator, address: str | None, note: Callable[[str], None] = lambda _: None) -> None:
    # A head on cached features trains in less time than Ray takes to start.
    worth_ray = search.jobs_left > 1 and not all(config.trains_head_only for config in search.space.corners())
    worth_ray &= not search.deadline or search.deadline - time.time() > RAY_SECONDS
    if not search.finished and (worth_ray or search.settings.workers_per_trial > 1 or address):
        with imports.quickly():
            from raytune_reg.execution.ray.tuner import run_on_ray

        run_on_ray([search], address, note)
    else:
        run_in_process(search)
