"""A job, packed with everything that a Ray worker needs to run it."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import torch

from raytune_reg import methods
from raytune_reg.execution.ray.resources import Allocation
from raytune_reg.execution.trial_loop import Reports, run_job
from raytune_reg.methods.base import Method
from raytune_reg.runs.checkpoints import Files
from raytune_reg.runs.events import EpochDone
from raytune_reg.search.jobs import Job
from raytune_reg.training.ranks import Ranks

_SLOW_EPOCH_SECONDS = 1
"""Only slower trials take over idle cores, because a change in the thread count changes the rounding."""


@dataclass(frozen=True)
class Assignment:
    job: Job
    allocation: Allocation
    inputs: "list[ray.ObjectRef[Any]]"
    """The starting model and the images. The object store keeps one copy of each on a node."""
    files: Files
    same_machine: bool
    """Whether all workers run on the driver's machine."""
    user_methods: dict[str, type[Method]]
    thread_count_file: Path | None
    """A file that appears, with a number of threads in it, once the last trials may use the idle cores."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "Assignment":
        return self  # Tune copies a config several times

    def __repr__(self) -> str:
        return f"trial {self.job.trial}"

    def run(self, ranks: Ranks) -> Reports:
        """Train in this process, and yield a report after each epoch."""
        torch.set_num_threads(self.allocation.cpus)
        methods.registered.update(self.user_methods)
        model, data = map(_fetch, self.inputs)
        for report in run_job(self.job, model, data, ranks, self.files):
            yield report
            slow = isinstance(report, EpochDone) and report.seconds > _SLOW_EPOCH_SECONDS
            if slow and self.thread_count_file and self.thread_count_file.exists():
                torch.set_num_threads(int(self.thread_count_file.read_text()))


@functools.lru_cache(maxsize=4)
def _fetch(reference: "ray.ObjectRef[Any]") -> Any:
    """Get an input once for each actor, so that what methods have cached about it lasts from trial to trial."""
    return ray.get(reference)
