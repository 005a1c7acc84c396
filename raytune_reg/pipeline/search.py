"""The search stage: opens the run folder for the trials, and checks afterwards that they gave a model."""

from raytune_reg.errors import SearchFailed, UserError
from raytune_reg.pipeline.inputs import Inputs
from raytune_reg.pipeline.plan import Plan
from raytune_reg.runs.events import INTERRUPTED, OUT_OF_TIME
from raytune_reg.runs.run_folder import RunFolder, open_run
from raytune_reg.runs.store import Store
from raytune_reg.search.coordinator import Coordinator


def open_search(store: Store, plan: Plan, inputs: Inputs) -> Coordinator:
    """Start a run in the folder, or take up the one that is there. An executor then runs the coordinator's jobs."""
    model = plan.space.default.model
    replaceable = model.weights or model.name.startswith("local-dir:")
    digest = inputs.start_digest(plan.space.default) if replaceable else None
    run = open_run(store, plan.space, inputs.samples, plan.budget.started, digest)
    return Coordinator(plan.space, inputs, run, plan.budget.search_deadline(plan.space))


def close_search(run: RunFolder) -> None:
    """Tidy up after the last trial, and raise an error with the cause if there is no model to select."""
    history = run.history
    if not history.halted:
        run.fork_points = []
    run.sweep_checkpoints()
    run.refresh_table(now=True)
    if history.halted not in (None, OUT_OF_TIME, INTERRUPTED):
        raise SearchFailed(f"{run.store.address}: {history.halted}\nWhat was saved is intact; go on with --resume.")
    if history.ranking():
        return
    if history.halted == INTERRUPTED:
        raise KeyboardInterrupt
    if failures := [trial.end for trial in history.trials if trial.end and trial.failed]:
        first = min(failures, key=lambda end: end.time)
        raise SearchFailed(f"No trial gave a model. Trial {first.trial} failed first: {first.reason}")
    raise UserError("search.time_budget: it ran out before training began. Give more time.")
