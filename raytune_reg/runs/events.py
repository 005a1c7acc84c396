"""The events of a run. These classes define the stored format of the journal."""

import time
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from raytune_reg.settings import Metric
from raytune_reg.tasks.val_scores import POSTERIOR_SCORE, ValScores

FORMAT_VERSION = 4

# The reasons for a halt after which the best model so far is still exported.
OUT_OF_TIME = "time budget"
INTERRUPTED = "interrupted"


class _Event(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    time: float = Field(default_factory=time.time)


class RunOpened(_Event):
    """A command began to work in the folder: the first one, or one that resumes."""

    event: Literal["run_opened"] = "run_opened"
    format_version: int = FORMAT_VERSION
    space: dict[str, Any]
    start_digest: str | None = None


class RunHalted(_Event):
    """The command stopped before the search was over. Its open trials can be resumed."""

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
    """True for a first epoch that was cut short. It is kept so that even a small time budget returns a model."""
    shared: bool = Field(default=False, exclude=True)
    """True for a copy that an `EpochsShared` event made. Its checkpoint belongs to another trial."""
    metric: Metric = "accuracy"
    val_scores: bytes = b""
    val_posterior_scores: bytes = b""
    """This and `val_scores` hold a score for each val image, as `ValScores.to_bytes` encodes them."""
    relabelled: dict[int, int] | None = Field(default=None, exclude=True)
    """The labels that a method has changed, by training row. They are sent to the driver, and are not stored."""

    @property
    def score(self) -> float | None:
        """The run's metric on the val labels."""
        return self.metrics.get(f"val/{self.metric}")

    @property
    def merit(self) -> float:
        """The score by which the best epoch and the winner are chosen."""
        return self.metrics.get(POSTERIOR_SCORE, self.score or 0.0)

    @property
    def soft_score(self) -> float | None:
        """The score by which trials are pruned. It has no ties, and varies less than the metric."""
        return self.metrics.get(POSTERIOR_SCORE, self.metrics.get(f"val/soft_{self.metric}", self.score))

    @property
    def image_scores(self) -> ValScores:
        return ValScores.from_bytes(self.metric, self.val_scores, self.val_posterior_scores)


class EpochsShared(_Event):
    """A trial copies epochs from another, because computing them itself would give the same result."""

    event: Literal["epochs_shared"] = "epochs_shared"
    trial: int
    source: int
    first: int
    last: int
    scalars: dict[str, float]
    """The metrics that depend on the trial's own settings. They replace the source's values."""


class TrialEnded(_Event):
    event: Literal["trial_ended"] = "trial_ended"
    trial: int
    status: Literal["complete", "pruned", "failed"]
    reason: str | None = None


Event = Annotated[
    RunOpened | RunHalted | TrialStarted | EpochDone | EpochsShared | TrialEnded, Field(discriminator="event")
]
