"""The Tune actor that runs one trial after another. Each of its steps trains one epoch."""

from typing import Any

import ray
import torch
from ray import tune

from raytune_reg.execution.ray.assignment import Assignment
from raytune_reg.execution.ray.cluster import last_line
from raytune_reg.search.jobs import Fault
from raytune_reg.training.ranks import Ranks


class TrialActor(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self.assignment: Assignment = config["assignment"]
        allocation = self.assignment.allocation
        if allocation.workers == 1:
            self.reports = self.assignment.run(Ranks(torch.device(allocation.device)))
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
