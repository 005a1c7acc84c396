"""What can happen in a run. These records are the stored format of the journal."""

import time
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

FORMAT_VERSION = 1


class _Event(BaseModel):
    time: float = Field(default_factory=time.time)


class RunOpened(_Event):
    """A command began to work in the folder: the first one, or one that resumes."""

    event: Literal["run_opened"] = "run_opened"
    format_version: int = FORMAT_VERSION
    space: dict[str, Any]


class RunHalted(_Event):
    """The command stopped before the search was over. Its open trials can go on later."""

    event: Literal["run_halted"] = "run_halted"
    reason: str


class TrialStarted(_Event):
    event: Literal["trial_started"] = "trial_started"
    trial: int
    params: dict[str, int | float]
    searched: dict[str, bool | int | float | str]
    config: dict[str, Any]


class EpochDone(_Event):
    event: Literal["epoch_done"] = "epoch_done"
    trial: int
    epoch: int
    metrics: dict[str, float]
    seconds: float
    checkpoint: str
    partial: bool = False
    """A first epoch that was cut short, so that even a small time budget returns a model."""
    relabelled: dict[int, int] | None = Field(default=None, exclude=True)
    """New labels by image id, on their way to the driver. They are not stored."""

    @property
    def val_accuracy(self) -> float | None:
        return self.metrics.get("val/accuracy")


class TrialEnded(_Event):
    event: Literal["trial_ended"] = "trial_ended"
    trial: int
    status: Literal["complete", "pruned", "failed"]
    reason: str | None = None


Event = Annotated[RunOpened | RunHalted | TrialStarted | EpochDone | TrialEnded, Field(discriminator="event")]
