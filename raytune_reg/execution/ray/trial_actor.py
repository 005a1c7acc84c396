"""The Tune actor that runs one trial after another, an epoch for each step."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raytune_reg import imports

with imports.quickly():  # each new worker starts by importing this file
    import ray
    import torch
    from ray import tune

    from raytune_reg import methods
    from raytune_reg.execution.ray.cluster import last_line
    from raytune_reg.execution.ray.resources import Plan
    from raytune_reg.execution.trial_loop import Reports, run_job
    from raytune_reg.methods.base import Method
    from raytune_reg.runs.checkpoints import Files
    from raytune_reg.runs.events import EpochDone
    from raytune_reg.search.jobs import Fault, Job
    from raytune_reg.training.ranks import Ranks

_SECONDS_WORTH_THREADS = 3
"""Of an epoch. Other threads give other roundings, so quick trials keep theirs."""


@dataclass(frozen=True)
class Assignment:
    """A job with all that it needs on another node. The object store gives each node one copy of the inputs."""

    job: Job
    plan: Plan
    inputs: "list[ray.ObjectRef[Any]]"
    """The starting model and the images."""
    files: Files
    private: bool
    user_methods: dict[str, type[Method]]
    spare_cores: Path | None
    """A file that appears, with a number of threads in it, once the last trials may use the idle cores."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "Assignment":
        return self  # Tune copies a config several times

    def __repr__(self) -> str:
        return f"trial {self.job.trial}"

    def run(self, ranks: Ranks) -> Reports:
        torch.set_num_threads(self.plan.cpus)
        methods.registered.update(self.user_methods)
        model, data = map(_fetch, self.inputs)
        for report in run_job(self.job, model, data, ranks, self.files):
            yield report
            slow = isinstance(report, EpochDone) and report.seconds > _SECONDS_WORTH_THREADS
            if slow and self.spare_cores and self.spare_cores.exists():
                torch.set_num_threads(int(self.spare_cores.read_text()))


@functools.lru_cache(maxsize=4)
def _fetch(reference: "ray.ObjectRef[Any]") -> Any:
    """A reused actor keeps its inputs, and with them what methods have noted about them."""
    return ray.get(reference)


class TrialActor(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self.assignment: Assignment = config["assignment"]
        plan = self.assignment.plan
        if plan.workers == 1:
            self.reports = self.assignment.run(Ranks(torch.device(plan.device)))
        else:
            from raytune_reg.execution.ray.data_parallel import run_on_workers  # only these trials load Ray Train

            self.reports = run_on_workers(self.assignment)

    def step(self) -> dict[str, Any]:
        try:
            return {"report": next(self.reports)}
        except ray.exceptions.RayError as error:
            return {"report": Fault(last_line(error), retry=True)}
        except Exception as error:
            return {"report": Fault.of(error)}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        self.reports.close()
