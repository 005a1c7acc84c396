"""Runs jobs one after another in the calling process, with no Ray."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from raytune_reg.execution.signals import stop_requests
from raytune_reg.execution.trial_loop import run_job
from raytune_reg.search.jobs import Fault, Job, JobQueue
from raytune_reg.training.hardware import pick_device
from raytune_reg.training.ranks import Ranks


class LocalExecutor:
    start_seconds = 0.0

    def run(self, queues: Sequence[JobQueue], on_finished: Callable[[JobQueue], None] = lambda _: None) -> None:
        with stop_requests() as stop:
            for queue in queues:
                with own_threads_and_seed(queue.space.default.search.cpus_per_worker):
                    while job := queue.next_job():
                        _run(queue, job, stop.is_set)
                on_finished(queue)

    def for_single_job(self) -> "LocalExecutor":
        return self


@contextmanager
def own_threads_and_seed(threads: int | None) -> Iterator[None]:
    """Train on that many threads, and leave the caller's thread count and random state as they were."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(before)


def _run(queue: JobQueue, job: Job, interrupted: Callable[[], bool]) -> None:
    ranks = Ranks(torch.device(pick_device(queue.space.default.train.device)))
    reports = run_job(job, *queue.inputs_for(job.config), ranks, queue.store, interrupted)
    while True:
        try:
            report = next(reports)
        except Exception as error:
            report = Fault.of(error)
        if not queue.record(job, report):
            return
