"""Runs the episodes that the ledger lacks: in this process while there is little work, and otherwise on Ray."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple

from cachetools import LRUCache

from raytune_reg.config.schema import Config
from raytune_reg.execution.executor import RAY_START_SECONDS
from raytune_reg.execution.local import own_threads_and_seed
from raytune_reg.execution.signals import stop_requests
from raytune_reg.models.classifier import Classifier
from raytune_reg.pipeline.inputs import Inputs
from raytune_reg.runs.events import INTERRUPTED, OUT_OF_TIME
from raytune_reg.studies.fewshot.episodes import Episode
from raytune_reg.studies.fewshot.learners import Outcome, estimate_seconds, run_episodes, starting_point
from raytune_reg.studies.fewshot.ledger import Ledger
from raytune_reg.studies.fewshot.stacking import STACK_SIZE, can_stack
from raytune_reg.training.hardware import pick_device
from raytune_reg.training.trainer import TrialData

if TYPE_CHECKING:
    from raytune_reg.execution.ray.task_pool import TaskPool

_SECONDS_PER_CHUNK = 0.5
_SECONDS_BETWEEN_LINES = 20
_MAX_STARTING_POINTS = 8

Request = tuple[Config, list[Episode]]


class _Chunk(NamedTuple):
    """The arguments of `run_episodes`."""

    start: Classifier
    images: TrialData
    config: Config
    episodes: list[Episode]


class Scorer:
    def __init__(
        self, inputs: Inputs, ledger: Ledger, address: str | None, stack: ExitStack, note: Callable[[str], None]
    ) -> None:
        """If Ray is started, it keeps running until `stack` closes."""
        self.inputs, self.ledger, self.address, self.stack, self.note = inputs, ledger, address, stack, note
        self._stop = stack.enter_context(stop_requests())
        self._starts: LRUCache[object, tuple[Classifier, TrialData]] = LRUCache(_MAX_STARTING_POINTS)
        self._pool: TaskPool | None = None
        self._work_seconds = 0.0

    def halted(self, deadline: float | None) -> str | None:
        """Return why the work must stop, or None if it may continue."""
        if self._stop.is_set():
            return INTERRUPTED
        return OUT_OF_TIME if deadline and time.time() > deadline else None

    def score(self, requests: list[Request], deadline: float | None) -> list[list[Outcome | None]]:
        """Return the outcomes of each request, with None for an episode that there was no time for.

        All requests advance together, so that an early stop leaves them the same episodes to be compared on.
        """
        chunks = [chunk for request in requests for chunk in self._chunks(*request)]
        chunks.sort(key=lambda chunk: chunk.episodes[0].number)
        began = shown = time.monotonic()
        done, total = 0, sum(len(chunk.episodes) for chunk in chunks)
        for chunk, outcomes in self._run(chunks, deadline) if chunks and not self.halted(deadline) else []:
            self.ledger.add(chunk.config, chunk.episodes, outcomes)
            done += len(outcomes)
            if done and (now := time.monotonic()) > shown + _SECONDS_BETWEEN_LINES:
                shown, left = now, timedelta(seconds=round((now - began) * (total / done - 1)))
                self.note(f"{done:,}/{total:,} episodes, about {left} left")
        return [self.ledger.find(*request) for request in requests]

    def _chunks(self, config: Config, episodes: list[Episode]) -> Iterator[_Chunk]:
        """Divide the episodes that have no outcome yet into units of work, and add up their estimated time."""
        outcomes = self.ledger.find(config, episodes)
        missing = [episode for episode, outcome in zip(episodes, outcomes, strict=True) if not outcome]
        if not missing:
            return
        start, images = self._starting_point(config)
        seconds = estimate_seconds(config, start, images, missing[0])
        self._work_seconds += seconds * len(missing)
        size = STACK_SIZE if can_stack(config, start) else max(1, int(_SECONDS_PER_CHUNK / seconds))
        for first in range(0, len(missing), size):
            yield _Chunk(start, images, config, missing[first : first + size])

    def _starting_point(self, config: Config) -> tuple[Classifier, TrialData]:
        """Return the same objects for configs with the same model, so that they are sent to Ray only once."""
        key = config.model.model_dump_json(), config.trains_head_only
        if key not in self._starts:
            self._starts[key] = starting_point(self.inputs, config)
        return self._starts[key]

    def _run(self, chunks: list[_Chunk], deadline: float | None) -> Iterator[tuple[_Chunk, list[Outcome]]]:
        def must_stop() -> bool:
            return bool(self.halted(deadline))

        config = chunks[0].config
        worth_ray = self._work_seconds > 2 * RAY_START_SECONDS and (
            not deadline or deadline - time.time() > 2 * RAY_START_SECONDS
        )
        if not self._pool and (worth_ray or self.address):
            from raytune_reg.execution.ray.task_pool import open_task_pool

            self._pool = self.stack.enter_context(open_task_pool(config, self.address, len(chunks)))
            self.note(str(self._pool))
        if self._pool:
            yield from self._pool.run(run_episodes, chunks, must_stop)
            return
        device = pick_device(config.train.device)
        # With as many threads as a Ray worker has, an episode gives the same result wherever it runs.
        with own_threads_and_seed(config.search.cpus_per_worker or 1):
            for chunk in chunks:
                if must_stop():
                    return
                yield chunk, run_episodes(*chunk, device=device, must_stop=must_stop)
