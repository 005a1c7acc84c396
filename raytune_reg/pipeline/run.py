"""A whole run: check the inputs, plan, run the trials, conclude."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

from raytune_reg.config.space import Space
from raytune_reg.data.samples import Samples
from raytune_reg.execution.executor import run_trials
from raytune_reg.pipeline import planning, timing
from raytune_reg.pipeline.adapt_space import fit_to_data
from raytune_reg.pipeline.concluding import conclude
from raytune_reg.pipeline.inputs import TRAIN, Inputs, load_inputs
from raytune_reg.runs import export, run_folder
from raytune_reg.runs.export import Result
from raytune_reg.search.coordinator import Coordinator
from raytune_reg.training.hardware import pick_device

# Shares of the time that is left.
_MOST_FOR_LABELS = 0.3
_LEAST_FOR_FINISH = 0.1


class Display(Protocol):
    def note(self, text: str) -> None: ...
    def describe(self, space: Space, samples: Samples) -> None: ...
    @contextmanager
    def watch(self, coordinator: Coordinator) -> Iterator[None]: ...


def run_space(
    space: Space, out: str | Path | None, address: str | None, resume: bool, started: float, display: Display
) -> Result:
    earlier = run_folder.check_out(out, resume)
    if not address and space.trials == 1 and space.default.search.workers_per_trial == 1:
        pick_device(space.default.train.device)
    inputs = load_inputs(space.default, earlier.samples)
    space = fit_to_data(space, inputs.samples)
    display.describe(space, inputs.samples)
    if address and space.default.search.plan and not earlier.space:
        display.note(
            "The plan knows only this machine's speed. Pin --model, --image-size and --trials for the cluster."
        )
    space = planning.plan_space(space, earlier.space, inputs, started, display.note)
    inputs.prepare(space)
    if space.default.needs_probe:
        share = inputs.beliefs(space.default, TRAIN).suspects.double().mean()
        display.note(f"Probe: about {share:.0%} of the training labels look wrong")
    review, search_deadline, refit_deadline = deadlines(space, inputs, started)
    if not review:
        display.note("The time budget is too short to probe the labels as well, so there will be no label_issues.csv.")
    with run_folder.claim_out(out, partial(run_folder.check_out, resume=resume)) as store:
        run = inputs.open_run(store, space, started)
        search = Coordinator(space, inputs, run, search_deadline)
        if search.settings.finish and search.finished and (stored := export.current_result(run)):
            return stored
        with display.watch(search):
            run_trials(search, address, display.note)
        if search.settings.finish:
            display.note("Finishing")
        return conclude(search, address, review=review, deadline=refit_deadline)


def deadlines(space: Space, inputs: Inputs, started: float) -> tuple[bool, float | None, float | None]:
    """Whether there is time to probe the labels, and when the search and a refit must be over."""
    settings = space.default.search
    if not settings.time_budget:
        return True, None, None
    configs = {config.model.model_dump_json(): config for config in space.corners()}.values()
    per_image = max(timing.seconds_to_score(inputs, config) for config in configs)
    end = started + settings.time_budget - timing.seconds_to_close(inputs, space.default, per_image)
    probed = space.default.needs_probe or space.default.trains_head_only
    probing = 0.0 if probed else 1.2 * per_image * (inputs.samples.count("train") + inputs.samples.count("val"))
    review = probed or probing < _MOST_FOR_LABELS * (end - time.time())
    # The labels are probed after the search, and before a refit.
    kept_back = (probing + timing.seconds_to_fit_probe(inputs)) * review
    return review, end - kept_back - _LEAST_FOR_FINISH * (end - time.time()) * bool(settings.finish), end
