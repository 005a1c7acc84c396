"""Searches on a recorded table: the product's own coordinator, and stock Ray Tune's ASHA with Optuna."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import optuna
import torch
from draws import Draw
from table import Table

from raytune_reg.audit.accuracy import AccuracyEstimate, estimate_accuracy
from raytune_reg.config.loading import load_space
from raytune_reg.config.space import Space
from raytune_reg.runs import checkpoints
from raytune_reg.runs.events import OUT_OF_TIME, EpochDone, RunHalted
from raytune_reg.runs.history import History
from raytune_reg.search.coordinator import Coordinator
from raytune_reg.search.onsets import late_dimensions
from raytune_reg.tasks import SINGLE_LABEL, val_scores, val_statistics

WORKERS = 2


class Outcome(NamedTuple):
    test_accuracy: float
    epochs: int


class Grid:
    """A table as a space of its own, with one choice among its trunks and one among its branches."""

    def __init__(self, table: Table) -> None:
        recorded = Space(table.space)
        trees = [recorded.at(params).tree for params in table.params]
        late = {name.split(".")[1] for name in late_dimensions(recorded)}
        options: dict[str, list[dict]] = defaultdict(list)
        for tree in trees:
            for method, block in tree["methods"].items():
                options[method] += [] if block in options[method] else [block]
        if len(options) != 2 or len(late) != 1:
            raise ValueError("The replay needs a space with one method of early settings and one of late settings.")
        self.tree = table.space | {"methods": {method: {"choice": blocks} for method, blocks in options.items()}}
        self.sizes = {f"methods.{method}": len(blocks) for method, blocks in options.items()}
        self._rows = {
            tuple(options[method].index(block) for method, block in tree["methods"].items()): rows
            for tree, rows in zip(trees, table.rows, strict=True)
        }

    def rows(self, params: dict[str, float]) -> np.ndarray:
        return self._rows[tuple(params[name] for name in self.sizes)]


class MemoryFolder:
    """Stands in for a run folder. It keeps the checkpoints' names by the product's own rule, and no files."""

    store = None

    def __init__(self) -> None:
        self.history, self.fork_points, self._files = History(), [], set()

    def record(self, event) -> None:
        self.history.apply(event)
        if isinstance(event, EpochDone):
            self._files |= {checkpoints.file_name(event.checkpoint, part) for part in checkpoints.PARTS}
        self.sweep_checkpoints()

    def sweep_checkpoints(self) -> None:
        self._files &= checkpoints.needed_files(self.history, self.fork_points)

    def can_resume_from(self, checkpoint: str) -> bool:
        return checkpoints.file_name(checkpoint, "progress") in self._files

    def for_trial(self, config) -> None:
        """As the coordinator's inputs: nothing is trained."""


class Replay:
    def __init__(self, table: Table, grid: Grid, draw: Draw, *, averaged: bool = False) -> None:
        self.table, self.grid, self.draw = table, grid, draw
        self.logits = table.averaged_logits if averaged else table.logits
        right = table.predictions(averaged=averaged)[:, draw.test] == table.true_labels[draw.test]
        self.test_accuracy = right.mean(1)
        self.validation = cache(self._validation)

    def ours(self, epochs: float | None = None, **settings) -> Outcome:
        """Run the default 20 trials or, with `epochs`, a time budget in which the workers can train that many."""
        deadline, now, folder = epochs and epochs / WORKERS, 0.0, MemoryFolder()
        search = {"time_budget": deadline} if deadline else {}
        space = load_space(self.grid.tree, {"search": search | settings, "train.seed": self.draw.seed})
        by_posterior = space.default.search.select_by == "posterior"
        coordinator, running = Coordinator(space, folder, folder, deadline, lambda: now), []
        self.history = history = folder.history
        while True:
            while len(running) < WORKERS and (job := coordinator.next_job()):
                heapq.heappush(running, (now + 1, job.trial, job))
            if not running:
                break
            ends, number, job = heapq.heappop(running)
            if deadline and ends > deadline:
                coordinator.record(job, RunHalted(reason=OUT_OF_TIME))
                continue
            now, epoch = ends, len(history.trials[number].epochs) + 1
            row = self.grid.rows(history.trials[number].start.params)[epoch - 1]
            metrics = self.table.metrics[row] | self.validation(row, by_posterior).scalars
            report = EpochDone(trial=number, epoch=epoch, metrics=metrics, seconds=1, checkpoint=f"{number}-{epoch}")
            if coordinator.record(job, report):
                heapq.heappush(running, (now + 1, number, job))
        return Outcome(self.test_accuracy[self._best_rows()[0]], history.epochs_trained)

    def estimate(self) -> AccuracyEstimate:
        """What the latest of our searches would report as its winner's accuracy."""
        rows = self._best_rows()
        winner, *rivals = (self.validation(row, True).scores.as_merits() for row in rows)
        optimism = val_statistics.selection_bias(winner, rivals)
        return estimate_accuracy(self._val_logits(rows[0]), self.draw.audit, optimism=optimism)

    def _best_rows(self) -> list[int]:
        return [self.grid.rows(trial.start.params)[trial.best.epoch - 1] for trial in self.history.ranking()]

    def stock(self, trials: int = 20) -> Outcome:
        """Optuna's TPE and ASHA at Ray Tune's defaults, on each trial's best val accuracy so far."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=self.draw.seed))
        rng, rungs, results = np.random.default_rng(self.draw.seed), {1: [], 4: [], 16: []}, []

        def train() -> Iterator[None]:
            trial, best = study.ask(), (-1.0, 0)
            params = {name: trial.suggest_categorical(name, range(size)) for name, size in self.grid.sizes.items()}
            # Live stock trials have seeds of their own. Here configs that share epochs would tie, and none be pruned.
            tie_break = 1e-6 * rng.random()
            for epoch, row in enumerate(self.grid.rows(params), 1):
                yield
                if (score := self.validation(row, False).scalars["val/accuracy"] + tie_break) > best[0]:
                    best = score, row
                rivals = list(rungs.get(epoch, []))
                rungs.get(epoch, []).append(best[0])
                if rivals and best[0] < np.quantile(rivals, 0.75):
                    break
            study.tell(trial, best[0])
            results.append(best)

        workers, epochs = [], 0
        while len(results) < trials:
            workers += [train() for _ in range(min(WORKERS - len(workers), trials - len(results) - len(workers)))]
            workers = [worker for worker in workers if next(worker, "ended") != "ended"]
            epochs += len(workers)
        return Outcome(self.test_accuracy[max(results)[1]], epochs)

    def default(self) -> float:
        """The default config alone, at its epoch with the best val accuracy."""
        return self.test_accuracy[
            max(self.table.rows[0], key=lambda r: self.validation(r, False).scalars["val/accuracy"])
        ]

    def best_config(self) -> float:
        """The highest mean test accuracy of any config, over the last two thirds of its epochs."""
        return self.test_accuracy[self.table.rows[:, self.table.rows.shape[1] // 3 :]].mean(1).max()

    def best_epoch(self) -> float:
        """The highest test accuracy of any epoch of any config. Part of it is luck, which no search can find."""
        return self.test_accuracy[self.table.rows].max()

    def _validation(self, row: int, by_posterior: bool) -> val_scores.Validation:
        draw, posterior = self.draw, self.draw.val_posterior if by_posterior else None
        return val_scores.validate(SINGLE_LABEL, "accuracy", self._val_logits(row), draw.val_labels, posterior)

    def _val_logits(self, row: int) -> torch.Tensor:
        return torch.from_numpy(self.logits[row, self.draw.val]).float()
