"""A whole run: check the inputs, run the trials, export the winner."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import torch

from raytune_reg.config.schema import parse_config
from raytune_reg.config.space import Space
from raytune_reg.data.samples import Samples
from raytune_reg.errors import SearchFailed, UserError
from raytune_reg.results import export, run_folder
from raytune_reg.results.export import Result
from raytune_reg.search.coordinator import Coordinator
from raytune_reg.search.in_process import run_in_process
from raytune_reg.search.inputs import Inputs
from raytune_reg.search.job import INTERRUPTED, OUT_OF_TIME, STORAGE_FAULT
from raytune_reg.training import inference
from raytune_reg.training.hardware import pick_device

# Of a time budget, for stopping Ray, writing the model and leaving Python.
_CLOSING_SECONDS = 5.0


class Display(Protocol):
    def note(self, text: str) -> None: ...
    def describe(self, space: Space, samples: Samples) -> None: ...
    @contextmanager
    def watch(self, coordinator: Coordinator) -> Iterator[None]: ...


def run_space(
    space: Space, out: str | Path | None, address: str | None, resume: bool, started: float, display: Display
) -> Result:
    settings = space.default.search
    several_trials = bool(space.dimensions) and settings.trials > 1
    needs_ray = several_trials or settings.workers_per_trial > 1 or bool(address)
    run_folder.check_out(out, resume)
    inputs = Inputs(space)
    if several_trials and not inputs.samples.count("val"):
        raise UserError("data.val_fraction: a search needs a val split to compare trials on. Raise it, or use train.")
    if not needs_ray:
        pick_device(space.default.train.device)
    display.describe(space, inputs.samples)

    deadline = settings.time_budget and started + settings.time_budget - _CLOSING_SECONDS
    with run_folder.open_run(out, space, inputs.samples.table, resume=resume, started=started) as run:
        coordinator = Coordinator(space, inputs, run, deadline)
        with display.watch(coordinator):
            if needs_ray and not coordinator.finished:
                from raytune_reg.search.on_ray import run_on_ray

                run_on_ray(coordinator, address, display.note)
            else:
                run_in_process(coordinator)
        run.sweep_checkpoints()
        run.refresh_table(now=True)
        return _export_winner(coordinator)


def _export_winner(coordinator: Coordinator) -> Result:
    run, inputs, halted = coordinator.run, coordinator.inputs, coordinator.history.halted
    if halted and halted.startswith(STORAGE_FAULT):
        raise SearchFailed(f"{run.store.address}: {halted}\nWhat was saved is intact; go on with --resume.")
    if not (ranking := run.history.ranking()):
        raise _why_no_model(coordinator)
    winner = ranking[0]
    config = parse_config(winner.start.config)
    model = export.winning_model(run, winner, inputs.model(config))
    export.export_model(run.store, model)
    test_accuracy = None
    if inputs.samples.count("test"):
        model.to(pick_device("cpu" if config.train.device == "cpu" else "auto"))
        logits = inference.compute_logits(model, inputs.test_pixels(config))
        test_accuracy = inference.accuracy(logits, torch.tensor(inputs.samples.labels("test")))
    return export.write_summary(run, winner, test_accuracy)


def _why_no_model(coordinator: Coordinator) -> BaseException:
    history = coordinator.history
    if history.halted == INTERRUPTED:
        return KeyboardInterrupt()
    if failures := [trial.end for trial in history.trials if trial.end and trial.failed]:
        first = min(failures, key=lambda end: end.time)
        return SearchFailed(f"No trial gave a model. Trial {first.trial} failed first: {first.reason}")
    assert history.halted == OUT_OF_TIME
    return UserError("search.time_budget: it ran out before training began. Give more time.")
