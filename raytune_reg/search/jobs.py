"""The messages between a search and the workers that train its trials."""

from dataclasses import dataclass
from typing import Protocol

from raytune_reg.config.schema import Config
from raytune_reg.config.space import Space
from raytune_reg.errors import first_line
from raytune_reg.models.classifier import Classifier
from raytune_reg.runs.events import EpochDone, RunHalted, TrialEnded
from raytune_reg.runs.store import Store
from raytune_reg.training.trainer import TrialData

MOST_RESTARTS = 3
"""How often a job's worker may be lost with no epoch in between."""


@dataclass(frozen=True)
class Job:
    """An order to train a trial, from its start or from where it stopped."""

    trial: int
    config: Config
    resume_from: EpochDone | None
    deadline: float | None
    """The time by which the last epoch must have been validated and saved."""


@dataclass(frozen=True)
class Fault:
    """An error that ended a job."""

    cause: str
    retry: bool = False
    """True if a worker or node was lost, so that a restart may succeed."""

    @classmethod
    def of(cls, error: BaseException) -> "Fault":
        return cls(f"{type(error).__name__}: {first_line(error)}")


Report = EpochDone | TrialEnded | RunHalted | Fault


class JobQueue(Protocol):
    """What an executor takes its jobs from and reports to: a search's coordinator, or a refit."""

    space: Space
    """Its default config says what resources a job needs."""
    store: Store
    """Where the checkpoints go."""
    deadline: float | None
    running: set[int]
    """The trials whose jobs have been handed out and have not ended."""

    @property
    def jobs_left(self) -> int:
        """How many jobs may still start, besides those that are running."""

    def next_job(self) -> Job | None:
        """Return None if there is nothing to start now. That may change with the next report."""

    def inputs_for(self, config: Config) -> tuple[Classifier, TrialData]:
        """Return the model that a job starts from, and its data."""

    def record(self, job: Job, report: Report) -> bool:
        """Take a job's report, and return whether the job should go on."""

    def halt(self, reason: str) -> None:
        """Start no more jobs."""

    def flush(self) -> None:
        """Bring the files that users watch up to date. It is called every so often."""


def is_finished(queue: JobQueue) -> bool:
    return not (queue.jobs_left or queue.running)
