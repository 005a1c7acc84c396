"""The one training loop. It runs in the calling process, in a Tune actor or in Ray Train workers."""

import time
from collections.abc import Callable, Generator
from dataclasses import dataclass

from raytune_reg.config.schema import Config
from raytune_reg.errors import first_line
from raytune_reg.models.classifier import Classifier
from raytune_reg.results import checkpoints
from raytune_reg.results.events import EpochDone, RunHalted, TrialEnded
from raytune_reg.training.ranks import Ranks
from raytune_reg.training.trainer import Diverged, Images, Trainer

OUT_OF_TIME = "time budget"
INTERRUPTED = "interrupted"
STORAGE_FAULT = "cannot save a checkpoint"

# Scoring an image costs a third of training on it, or less.
_SCORING_COST = 0.4

Report = EpochDone | TrialEnded | RunHalted
Reports = Generator[Report, None, None]


@dataclass(frozen=True)
class Job:
    """A trial, from its start or from where it stopped."""

    trial: int
    config: Config
    resume_from: EpochDone | None
    deadline: float | None
    images_to_score: int
    """Val and test images, which must be scored between the last step and the deadline."""


def run_job(
    job: Job,
    start: Classifier,
    images: Images,
    ranks: Ranks,
    files: checkpoints.Files,
    interrupted: Callable[[], bool] = lambda: False,
) -> Reports:
    """Reports each epoch, and trains the next only when asked for it."""
    trainer = Trainer(job.config, start, images, ranks)
    if resumed := job.resume_from:
        trainer.restore(*(checkpoints.load(files, resumed.checkpoint, part) for part in checkpoints.PARTS))
    last = job.config.train.epochs
    for epoch in range(resumed.epoch + 1 if resumed else 1, last + 1):
        began = time.monotonic()
        halt = _train_until_halted(trainer, epoch, job, interrupted)
        if halt and (epoch > 1 or halt == INTERRUPTED):
            yield RunHalted(reason=halt)
            return
        try:
            metrics = trainer.measure()
        except Diverged as error:
            yield TrialEnded(trial=job.trial, status="failed", reason=f"diverged in epoch {epoch}: {error}")
            return
        checkpoint = f"trial{job.trial}-epoch{epoch}{'-partial' * bool(halt)}"
        try:
            if ranks.rank == 0:
                checkpoints.save(files, checkpoint, "weights", trainer.weights())
                if epoch < last and not halt:
                    checkpoints.save(files, checkpoint, "progress", trainer.progress())
        except OSError as error:  # no fault of the trial's: it can go on when there is room
            yield RunHalted(reason=f"{STORAGE_FAULT}: {first_line(error)}")
            return
        seconds = time.monotonic() - began
        yield EpochDone(
            trial=job.trial, epoch=epoch, metrics=metrics, seconds=seconds, checkpoint=checkpoint, partial=bool(halt)
        )
        if halt:
            yield RunHalted(reason=halt)
            return


def failure(job: Job, error: BaseException) -> TrialEnded:
    return TrialEnded(trial=job.trial, status="failed", reason=f"{type(error).__name__}: {first_line(error)}")


def _train_until_halted(trainer: Trainer, epoch: int, job: Job, interrupted: Callable[[], bool]) -> str | None:
    # Workers must agree on when to stop, and on GPUs that costs a sync.
    stride = 16 if trainer.ranks.device.type == "cuda" else 1
    scoring_steps = _SCORING_COST * job.images_to_score / trainer.batch_size
    checked, step_seconds = time.monotonic(), float("inf")
    for step, steps_left in enumerate(trainer.train_epoch(epoch), 1):
        if interrupted():
            return INTERRUPTED
        if job.deadline and step % stride == 0 and steps_left:
            # The quickest stretch, since the first steps of a process are far slower than the rest.
            step_seconds = min(step_seconds, (time.monotonic() - checked) / stride)
            checked = time.monotonic()
            seconds_needed = step_seconds * (stride + scoring_steps * (step > 2 * stride))
            if trainer.ranks.any(time.time() + seconds_needed > job.deadline):
                return OUT_OF_TIME
    return None
