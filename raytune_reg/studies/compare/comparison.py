"""Runs every cell of an experiment on one Ray cluster, each in a run folder of its own."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import pandas as pd

from raytune_reg.config.loading import load_space
from raytune_reg.errors import SearchFailed, UserError
from raytune_reg.execution.ray.tuner import run_on_ray
from raytune_reg.pipeline import concluding, planning
from raytune_reg.pipeline.run import deadlines
from raytune_reg.pipeline.adapt_space import fit_to_data
from raytune_reg.pipeline.inputs import Inputs, load_inputs
from raytune_reg.reporting.summary_text import METRIC_NAMES, shown
from raytune_reg.runs import export, run_folder, tables
from raytune_reg.search.coordinator import Coordinator
from raytune_reg.search.job import INTERRUPTED
from raytune_reg.studies import score_tables, statistics
from raytune_reg.studies.compare.experiment import Cell

_CELLS = "cells"


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns."""

    folder: str
    cells: pd.DataFrame
    """A row for each space, noise setting and seed."""
    table: pd.DataFrame
    """A row for each space and noise setting."""
    halted: str | None
    layout: score_tables.Layout = field(repr=False)

    def __str__(self) -> str:
        return score_tables.markdown(self.table, self.layout)


def run_comparison(
    cells: list[Cell],
    out: str | Path | None,
    address: str | None,
    resume: bool,
    started: float,
    note: Callable[[str], None],
) -> Comparison:
    check = partial(run_folder.check_study_out, resume=resume, mark=_CELLS)
    check(out)
    budget = cells[0].space.default.search.time_budget
    cells, inputs = _prepare(cells, out if resume else None, note)
    _, deadline, refit_deadline = deadlines(
        load_space(cells[0].space.tree, {"search.time_budget": budget}), inputs[cells[0].noise, cells[0].seed], started
    )

    # Exports run beside the search, or every worker would wait for each cell's test score.
    with run_folder.claim_out(out, check) as store, ThreadPoolExecutor(1) as exporter:
        note(f"Comparing in {store.address}: {len(cells)} runs")
        searches: dict[Coordinator, Cell] = {}
        for cell in cells:
            shared = inputs[cell.noise, cell.seed]
            run = shared.open_run(store.child(f"{_CELLS}/{cell.folder}"), cell.space, started)
            searches[Coordinator(cell.space, shared, run, deadline)] = cell
        rows: dict[Coordinator, Future[dict[str, object]]] = {}

        def conclude(search: Coordinator) -> None:
            if not search.history.halted:  # a search that was cut short would not be a fair entry
                progress = f"{len(rows) + 1}/{len(cells)}"
                rows[search] = exporter.submit(_score, search, searches[search], refit_deadline, progress, note)

        for search in (search for search in searches if search.finished):
            conclude(search)
        if unfinished := [search for search in searches if not search.finished]:
            run_on_ray(unfinished, address, note, conclude)
        halted = next((search.history.halted for search in searches if search.history.halted), None)
        if not rows:
            note(f"Stopped ({halted}) before any run had ended. Add --resume to go on.")
            raise KeyboardInterrupt if halted == INTERRUPTED else SearchFailed(f"{store.address}: no table yet.")
        scores = pd.DataFrame([rows[search].result() for search in searches if search in rows])
        if scores["error"].notna().all():
            raise SearchFailed(scores["error"].iloc[0])
        metric = cells[0].space.default.train.metric
        table = statistics.summarize(scores, [cell.name for cell in cells], [cell.noise for cell in cells], metric)
        layout = score_tables.Layout(f"Test {METRIC_NAMES[metric]}", decimals=2 if metric == "auroc" else 1)
        store.write("cells.csv", tables.to_csv(scores))
        score_tables.save(store, table, layout)
        return Comparison(store.address, scores, table, halted, layout)


def _prepare(
    cells: list[Cell], resumed: str | Path | None, note: Callable[[str], None]
) -> tuple[list[Cell], dict[tuple[str, int], Inputs]]:
    """The spaces of one noise setting and seed share their data. A plan gets its cell's share of the time."""
    folders = (resumed and f"{resumed}/{_CELLS}/{cell.folder}" for cell in cells)
    earlier = [run_folder.check_out(folder, bool(folder)) for folder in folders]
    stored = {(cell.noise, cell.seed): run.samples for cell, run in zip(cells, earlier, strict=True) if run.samples}
    inputs, planned = {}, []
    for cell, run in zip(cells, earlier, strict=True):
        if (key := (cell.noise, cell.seed)) not in inputs:
            inputs[key] = load_inputs(cell.space.default, stored.get(key))
        space, budget = fit_to_data(cell.space, inputs[key].samples), cell.space.default.search.time_budget
        if space.default.search.plan:
            space = load_space(space.tree, {"search.time_budget": budget and budget / len(cells)})
            space = planning.plan_space(space, run.space, inputs[key], time.time(), note)
        inputs[key].prepare(space)
        planned.append(replace(cell, space=space))
    if len({cell.space.default.train.metric for cell in planned}) > 1:
        raise UserError("train.metric: differs between the spaces. Give all one value with --set.")
    return planned, inputs


def _score(
    search: Coordinator, cell: Cell, deadline: float | None, progress: str, note: Callable[[str], None]
) -> dict[str, object]:
    row: dict[str, object] = {"space": cell.name, "noise": cell.noise, "seed": cell.seed}
    label = f"[{progress}] {cell.name}, noise {cell.noise}, seed {cell.seed}"
    metric = cell.space.default.train.metric
    try:
        summary = (
            export.current_result(search.run) or concluding.conclude(search, None, review=False, deadline=deadline)
        ).summary
    except SearchFailed as error:
        note(f"{label}: {error}")
        return row | {f"test_{metric}": None, "trial_seconds": None, "error": str(error)}
    note(f"{label}: test {METRIC_NAMES[metric]} {shown(summary[f'test_{metric}'], metric)}")
    columns = (
        f"test_{metric}",
        f"val_{metric}",
        "test_accuracy",
        "val_accuracy",
        "trials",
        "epochs_trained",
        "trial_seconds",
    )
    return row | {name: summary[name] for name in columns} | {"error": None}
