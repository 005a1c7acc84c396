"""A whole run: check the inputs, run the trials, export the winner."""

import copy
import itertools
import timeit
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

import torch

from raytune_reg.config.loading import load_space
from raytune_reg.config.schema import parse_config
from raytune_reg.config.space import Space
from raytune_reg.data.decoding import Pixels
from raytune_reg.data.samples import Samples
from raytune_reg.errors import SearchFailed, UserError
from raytune_reg.models.classifier import Classifier
from raytune_reg.results import export, run_folder
from raytune_reg.results.export import Result
from raytune_reg.search.coordinator import Coordinator
from raytune_reg.search.in_process import run_in_process
from raytune_reg.search.inputs import Inputs
from raytune_reg.search.job import INTERRUPTED, OUT_OF_TIME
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
    needs_ray = space.trials > 1 or space.default.search.workers_per_trial > 1 or bool(address)
    run_folder.check_out(out, resume)
    if not needs_ray:
        pick_device(space.default.train.device)
    inputs = Inputs(space.default)
    inputs.prepare(space)
    display.describe(space, inputs.samples)
    with run_folder.claim_out(out, resume) as store:
        run = run_folder.open_run(store, space, inputs.samples.table, started)
        coordinator = Coordinator(space, inputs, run, deadline(space, inputs, started))
        with display.watch(coordinator):
            if needs_ray and not coordinator.finished:
                from raytune_reg.search.on_ray import run_on_ray

                run_on_ray([coordinator], address, display.note)
            else:
                run_in_process(coordinator)
        return export_winner(coordinator)


def deadline(space: Space, inputs: Inputs, started: float) -> float | None:
    """When training must be over, for the whole command to end within its time budget."""
    budget = space.default.search.time_budget
    return budget and started + budget - _CLOSING_SECONDS - _seconds_to_test(space, inputs)


def _seconds_to_test(space: Space, inputs: Inputs) -> float:
    """Timed here on a few images, since the driver may be far slower than its workers."""
    slowest = 0.0
    for config in {config.model.model_dump_json(): config for config in space.corners()}.values():
        for chunk in itertools.islice(inputs.test_pixels(config), 1):
            model, sample = copy.deepcopy(inputs.model(config)).to(_scoring_device(space)), chunk[:16]
            seconds = timeit.repeat(partial(_predict, model, [sample]), number=1, repeat=2)
            slowest = max(slowest, min(seconds) / len(sample))
    return slowest * inputs.samples.count("test")


def _scoring_device(space: Space) -> str:
    return pick_device("cpu" if space.default.train.device == "cpu" else "auto")


def _predict(model: Classifier, chunks: Iterable[Pixels]) -> torch.Tensor:
    return torch.cat([inference.compute_outputs(model, pixels).logits.cpu() for pixels in chunks])


def export_winner(coordinator: Coordinator) -> Result:
    run, inputs, halted = coordinator.run, coordinator.inputs, coordinator.history.halted
    run.sweep_checkpoints()
    run.refresh_table(now=True)
    if halted not in (None, OUT_OF_TIME, INTERRUPTED):
        raise SearchFailed(f"{run.store.address}: {halted}\nWhat was saved is intact; go on with --resume.")
    if not (ranking := run.history.ranking()):
        raise _why_no_model(coordinator)
    winner = ranking[0]
    config = parse_config(winner.start.config)
    model = export.winning_model(run, winner, inputs.model(config))
    export.export_model(run.store, model)
    test_accuracy = None
    if inputs.samples.count("test"):
        logits = _predict(model.to(_scoring_device(coordinator.space)), inputs.test_pixels(config))
        test_accuracy = inference.accuracy(logits, torch.tensor(inputs.samples.labels("test")))
    # A resume may have found the data in another place, or used another device.
    now, best_config = coordinator.space.default, config.training_tree()
    best_config["data"]["path"], best_config["train"]["device"] = now.data.path, now.train.device
    if now.data == load_space({}, {}).default.data:
        best_config["data"] = {"path": None}  # or `--data photos/` would inherit the demo's injected noise
    return export.write_summary(run, winner, best_config, test_accuracy)


def _why_no_model(coordinator: Coordinator) -> BaseException:
    history = coordinator.history
    if history.halted == INTERRUPTED:
        return KeyboardInterrupt()
    if failures := [trial.end for trial in history.trials if trial.end and trial.failed]:
        first = min(failures, key=lambda end: end.time)
        return SearchFailed(f"No trial gave a model. Trial {first.trial} failed first: {first.reason}")
    assert history.halted == OUT_OF_TIME
    return UserError("search.time_budget: it ran out before training began. Give more time.")
