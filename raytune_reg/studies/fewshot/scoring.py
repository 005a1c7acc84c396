"""Gets the outcomes that the ledger lacks: here while there are few, and otherwise on Ray."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple

import torch
from cachetools import LRUCache

from raytune_reg import imports
from raytune_reg.config.schema import Config
from raytune_reg.execution.executor import RAY_START_SECONDS
from raytune_reg.execution.signals import stop_requests
from raytune_reg.models.classifier import Classifier
from raytune_reg.pipeline.inputs import Inputs
from raytune_reg.runs.events import INTERRUPTED, OUT_OF_TIME
from raytune_reg.studies.fewshot.episodes import Episode
from raytune_reg.studies.fewshot.learners import Outcome, likely_seconds, run_episodes, starting_point
from raytune_reg.studies.fewshot.ledger import Ledger
from raytune_reg.studies.fewshot.stacking import HEIGHT, can_stack
from raytune_reg.training.hardware import pick_device
from raytune_reg.training.trainer import TrialData

if TYPE_CHECKING:
    from raytune_reg.execution.ray.task_pool import TaskPool

_SECONDS_PER_CHUNK = 0.5
_SECONDS_BETWEEN_LINES = 20
_MOST_KEPT = 8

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
        """Ray, once it has started, stays until `stack` closes."""
        self.inputs, self.ledger, self.address, self.stack, self.note = inputs, ledger, address, stack, note
        self._stop = stack.enter_context(stop_requests())
        self._starts: LRUCache[object, tuple[Classifier, TrialData]] = LRUCache(_MOST_KEPT)
        self._pool: TaskPool | None = None
        self._work_seconds = 0.0

    def halted(self, deadline: float | None) -> str | None:
        return INTERRUPTED if self._stop.is_set() else OUT_OF_TIME if deadline and time.time() > deadline else None

    def score(self, requests: list[Request], deadline: float | None) -> list[list[Outcome | None]]:
        """None for an episode that there was no time for. All requests advance together, so that they stay paired."""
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
        missing = list(itertools.compress(episodes, (not found for found in self.ledger.find(config, episodes))))
        if not missing:
            return
        if (key := (config.model.model_dump_json(), config.trains_head_only)) not in self._starts:
            self._starts[key] = starting_point(self.inputs, config)
        seconds = likely_seconds(config, *self._starts[key], missing[0])
        self._work_seconds += seconds * len(missing)
        size = HEIGHT if can_stack(config, self._starts[key][0]) else max(1, int(_SECONDS_PER_CHUNK / seconds))
        yield from (_Chunk(*self._starts[key], config, missing[i : i + size]) for i in range(0, len(missing), size))

    def _run(self, chunks: list[_Chunk], deadline: float | None) -> Iterator[tuple[_Chunk, list[Outcome]]]:
        def must_stop() -> bool:
            return bool(self.halted(deadline))

        config = chunks[0].config
        worth_ray = self._work_seconds > 2 * RAY_START_SECONDS and (
            not deadline or deadline - time.time() > 2 * RAY_START_SECONDS
        )
        if not self._pool and (worth_ray or self.address):
            with imports.quickly():
                from raytune_reg.execution.ray.task_pool import open_task_pool
            self._pool = self.stack.enter_context(open_task_pool(config, self.address, len(chunks)))
            self.note(str(self._pool))
        if self._pool:
            yield from self._pool.run(run_episodes, chunks, must_stop)
            return
        # With a Ray worker's threads, an episode has the same roundings wherever it runs.
        threads, device = torch.get_num_threads(), pick_device(config.train.device)
        torch.set_num_threads(config.search.cpus_per_worker or 1)
        try:
            with torch.random.fork_rng(devices=[]):
                for chunk in itertools.takewhile(lambda _: not must_stop(), chunks):
                    yield chunk, run_episodes(*chunk, device=device, must_stop=must_stop)
        finally:
            torch.set_num_threads(threads)
