"""The verbs that compare search spaces or runs."""

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raytune_reg.api.arguments import Data, Files, Run, config_overrides, refuse_data_as_space, run_store
from raytune_reg.api.decorator import verb
from raytune_reg.config.loading import Source
from raytune_reg.errors import UserError
from raytune_reg.studies.compare.experiment import plan_cells
from raytune_reg.studies.fewshot.protocol import STORED, plan_protocol

if TYPE_CHECKING:
    from raytune_reg.studies.compare.comparison import Comparison
    from raytune_reg.studies.diagnostics.diagnosis import Diagnosis
    from raytune_reg.studies.fewshot.study import FewShot

_MAX_DIAGNOSTIC_COUNT = 5000


@verb
def compare(
    spaces: Sequence[Source] | Mapping[str, Source] = (),
    *,
    experiment: Source | None = None,
    noise: Sequence[str | float] = (),
    seeds: int | None = None,
    data: "Data | None" = None,
    corrections: Files | None = None,
    out: str | Path | None = None,
    model: str | Path | None = None,
    image_size: int | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    trials: int | None = None,
    time_budget: str | float | None = None,
    workers_per_trial: int | None = None,
    address: str | None = None,
    resume: bool = False,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> "Comparison":
    """Search each space for each noise setting and seed, and compare its test scores with the first space's.

    Parameters
    ----------
    experiment : str, Path or dict, optional
        A shipped experiment or a YAML file that gives the spaces, the noise and the seeds.
    noise : list, optional
        The rates of label noise to inject, such as [0, 0.4, "correlated:0.25"].
    seeds : int, optional
        How many seeds to run each space with. The default is 3.
    {common parameters}

    Returns
    -------
    Comparison
        Its `table` has a row for each space and noise setting, and its `cells` a row for each run.

    Examples
    --------
    >>> raytune_reg.compare(["finetune", "gce"], data="photos", noise=[0, 0.4]).table
    """
    started = time.time()
    _refuse_data_as_spaces(spaces)
    cells = plan_cells(spaces or (), experiment, noise or (), seeds, config_overrides(locals()))
    from raytune_reg.reporting.terminal import Terminal
    from raytune_reg.studies.compare.comparison import run_comparison

    terminal = Terminal(quiet)
    terminal.announce_demo(cells[0].space)
    comparison = run_comparison(cells, out, address, resume, started, terminal.note)
    terminal.conclude_table(comparison, "cells.csv and each run")
    return comparison


@verb
def fewshot(
    spaces: Sequence[Source] | Mapping[str, Source] = (),
    *,
    protocol: Source | None = None,
    ways: int | None = None,
    shots: int | Sequence[int] | None = None,
    queries: int | None = None,
    episodes: int | None = None,
    search_episodes: int | None = None,
    data: "Data | None" = None,
    corrections: Files | None = None,
    out: str | Path | None = None,
    model: str | Path | None = None,
    image_size: int | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    trials: int | None = None,
    time_budget: str | float | None = None,
    workers_per_trial: int | None = None,
    address: str | None = None,
    resume: bool = False,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> "FewShot":
    """Score each space on the same few-shot episodes, and compare it with the first space.

    Parameters
    ----------
    protocol : str, Path or dict, optional
        A shipped protocol or a YAML file that gives the spaces and the episodes. Arguments take precedence over it.
    ways : int, optional
        The number of classes in an episode. The default is 5.
    shots : int or list of int, optional
        The number of training images of each class. The default is 5.
    queries : int, optional
        The number of test images of each class. The default is 15.
    episodes : int, optional
        The number of test episodes. The default is 600.
    trials : int, optional
        Search that many configs of each space first, on other classes. Without it, the default config runs.
    search_episodes : int, optional
        The number of episodes for each trial, up to `episodes`. The default is 100.
    workers_per_trial : int, optional
        Must be 1, because an episode has one worker.
    {common parameters}

    Returns
    -------
    FewShot
        Its `table` has a row for each space and number of shots, and its `episodes` a row for each episode.

    Examples
    --------
    >>> raytune_reg.fewshot(["linear_probe", "finetune"], data="photos", shots=[1, 5]).table
    """
    started = time.time()
    _refuse_data_as_spaces(spaces)
    overrides = config_overrides(locals())
    sizes: dict[str, Any] = {"ways": ways, "queries": queries, "episodes": episodes, "search_episodes": search_episodes}
    sizes["shots"] = list(shots) if isinstance(shots, Sequence) else shots
    stored = None
    if out and resume and (store := run_store(out)).exists(STORED):
        stored = json.loads(store.read(STORED))
    planned, loaded = plan_protocol(spaces or (), protocol, sizes, overrides, stored)
    from raytune_reg.reporting.terminal import Terminal
    from raytune_reg.studies.fewshot.study import run_study

    terminal = Terminal(quiet)
    terminal.announce_demo(next(iter(loaded.values())))
    study = run_study(planned, loaded, out, address, resume, started, terminal.note)
    terminal.conclude_table(study, "episodes.csv, summary.json and each space's config")
    return study


@verb
def diagnose(
    runs: "Run | Sequence[Run]",
    *,
    data: "Data | None" = None,
    out: str | Path | None = None,
    images: int = 200,
    directions: int = 3,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> "Diagnosis":
    """Compute the papers' norms, bounds and plots for some runs, and add them to the runs' reports.

    Parameters
    ----------
    runs : str, Path, Result or list of them
        The runs to show side by side.
    data : str, Path, DataFrame or pyarrow.Table, optional
        The runs' data, if it has moved.
    out : str or Path, optional
        The output folder. The default is diagnostics/ in the first run.
    images : int, default=200
        How many images to measure on. t-SNE takes five times as many.
    directions : int, default=3
        The number of random directions along which the loss is measured.
    {common parameters}

    Returns
    -------
    Diagnosis
        Its `figures` compares the runs, and its `tables` holds the data behind the plots.

    Examples
    --------
    >>> raytune_reg.diagnose(["runs/a", "runs/b"]).figures
    """
    for name, count in ("images", images), ("directions", directions):
        if not 1 <= count <= _MAX_DIAGNOSTIC_COUNT:
            raise UserError(f"--{name}: should be from 1 to {_MAX_DIAGNOSTIC_COUNT:,}, not {count}.")
    overrides = config_overrides(locals())
    from raytune_reg.reporting.terminal import Terminal
    from raytune_reg.studies.diagnostics.diagnosis import diagnose_runs

    if isinstance(runs, str) or not isinstance(runs, Sequence):
        runs = [runs]
    terminal = Terminal(quiet)
    diagnosis = diagnose_runs([run_store(run) for run in runs], overrides, out, images, directions, terminal.note)
    terminal.note(f"\n{diagnosis}\n\nData and plots: {diagnosis.folder}. Each run's report.html shows them too.")
    return diagnosis


def _refuse_data_as_spaces(spaces: object) -> None:
    if isinstance(spaces, Mapping):
        spaces = list(spaces.values())
    for space in spaces if isinstance(spaces, list | tuple) else [spaces]:
        refuse_data_as_space(space)
