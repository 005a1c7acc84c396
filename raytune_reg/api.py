"""The verbs, for Python and for the command line. Heavy libraries load only once the arguments are checked."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Unpack

from raytune_reg import imports
from raytune_reg.config.files import shipped
from raytune_reg.config.loading import Source, is_set, load_space
from raytune_reg.config.space import Space
from raytune_reg.errors import UserError, did_you_mean
from raytune_reg.methods import register_method as register_method
from raytune_reg.settings import local_path
from raytune_reg.studies.compare.experiment import plan_cells
from raytune_reg.studies.fewshot.protocol import STORED, plan_protocol

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from raytune_reg.data.inspection import Inspection
    from raytune_reg.inference.evaluation import Evaluation
    from raytune_reg.models.classifier import Classifier
    from raytune_reg.runs.result import Result
    from raytune_reg.runs.store import Store
    from raytune_reg.studies.compare.comparison import Comparison
    from raytune_reg.studies.diagnostics.diagnosis import Diagnosis
    from raytune_reg.studies.fewshot.study import FewShot

DEFAULT_SPACE = "auto"
_MOST_TO_DIAGNOSE = 5000

Data: TypeAlias = "str | Path | pd.DataFrame | pa.Table"


class Settings(TypedDict, total=False):
    """Values that beat the file, and pin a key that it searches. None leaves the file's value."""

    data: "Data | None"
    corrections: str | Path | Sequence[str | Path] | None
    model: str | Path | None
    image_size: int | None
    epochs: int | None
    seed: int | None
    trials: int | None
    time_budget: str | float | None
    workers_per_trial: int | None
    overrides: Mapping[str, Any] | None
    """Any config key by its dotted name, such as {"train.lr": 3e-4}."""


_CONFIG_KEYS = {
    "data": "data.path",
    "corrections": "data.corrections",
    "model": "model.name",
    "image_size": "model.image_size",
    "epochs": "train.epochs",
    "seed": "train.seed",
    "trials": "search.trials",
    "time_budget": "search.time_budget",
    "workers_per_trial": "search.workers_per_trial",
}


def tune(
    space: Source | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    address: str | None = None,
    quiet: bool = False,
    **settings: Unpack[Settings],
) -> "Result":
    """Searches a space and exports the best model.

    `space` is a YAML file, a shipped space's name or a mapping. When resuming, it defaults to the run's own.
    """
    started = time.time()
    source = space if space is not None else _stored_space(out, resume) or _usual_space(settings)
    return _run(_load(source, settings), out, address, resume, quiet, started)


def train(
    config: Source | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    address: str | None = None,
    quiet: bool = False,
    **settings: Unpack[Settings],
) -> "Result":
    """Trains one config, such as a run's best.yaml. With one worker it starts no Ray."""
    started = time.time()
    space = _load(config if config is not None else _stored_space(out, resume) or {}, settings)
    if space.dimensions:
        key = space.searched_keys[0]
        raise UserError(
            f"{key}: is a distribution, but train takes one value for each key. "
            f"Pin it with --set {key}=VALUE, or run the space's default config with `tune --trials 1`."
        )
    return _run(space, out, address, resume, quiet, started)


def compare(
    spaces: Sequence[Source] | Mapping[str, Source] = (),
    *,
    experiment: Source | None = None,
    noise: Sequence[str | float] = (),
    seeds: int | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    address: str | None = None,
    quiet: bool = False,
    **settings: Unpack[Settings],
) -> "Comparison":
    """Searches each space for each noise setting and seed, and compares their test scores with the first's.

    `spaces` is a list, or a mapping from the names to show. `experiment` is a file that holds all three.
    """
    started = time.time()
    cells = plan_cells(spaces or (), experiment, noise or (), seeds, _overrides(settings))
    with imports.quickly():
        from raytune_reg.reporting.terminal import Terminal
        from raytune_reg.studies.compare.comparison import run_comparison

    terminal = Terminal(quiet)
    terminal.announce_demo(cells[0].space)
    comparison = run_comparison(cells, out, address, resume, started, terminal.note)
    terminal.conclude_table(comparison, "cells.csv and each run")
    return comparison


def fewshot(
    spaces: Sequence[Source] | Mapping[str, Source] = (),
    *,
    protocol: Source | None = None,
    ways: int | None = None,
    shots: int | Sequence[int] | None = None,
    queries: int | None = None,
    episodes: int | None = None,
    search_episodes: int | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    address: str | None = None,
    quiet: bool = False,
    **settings: Unpack[Settings],
) -> "FewShot":
    """Scores each space on the same few-shot episodes, and compares it with the first.

    Each runs its default config or, with `trials`, the best on other classes. `protocol` is a file of all this.
    """
    started = time.time()
    given: dict[str, Any] = {"ways": ways, "queries": queries, "episodes": episodes, "search_episodes": search_episodes}
    given["shots"] = list(shots) if isinstance(shots, Sequence) else shots
    stored = json.loads(_store(out).read(STORED)) if out and resume and _store(out).exists(STORED) else None
    planned, loaded = plan_protocol(spaces or (), protocol, given, _overrides(settings), stored)
    with imports.quickly():
        from raytune_reg.reporting.terminal import Terminal
        from raytune_reg.studies.fewshot.study import run_study

    terminal = Terminal(quiet)
    terminal.announce_demo(next(iter(loaded.values())))
    study = run_study(planned, loaded, out, address, resume, started, terminal.note)
    terminal.conclude_table(study, "episodes.csv, summary.json and each space's config")
    return study


def diagnose(
    runs: "str | Path | Result | Sequence[str | Path | Result]",
    *,
    data: "Data | None" = None,
    out: str | Path | None = None,
    images: int = 200,
    directions: int = 3,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> "Diagnosis":
    """Computes the papers' norms, bounds and plots for these runs, side by side, and adds them to their reports.

    `data` and `overrides` say where their data and starting weights are, if those have moved.
    """
    for name, count in ("images", images), ("directions", directions):
        if not 1 <= count <= _MOST_TO_DIAGNOSE:
            raise UserError(f"--{name}: should be from 1 to {_MOST_TO_DIAGNOSE:,}, not {count}.")
    with imports.quickly():
        from raytune_reg.reporting.terminal import Terminal
        from raytune_reg.studies.diagnostics.diagnosis import diagnose_runs

    stores = list(map(_store, runs if isinstance(runs, Sequence) and not isinstance(runs, str) else [runs]))
    terminal, moved = Terminal(quiet), _overrides({"data": data, "overrides": overrides})
    diagnosis = diagnose_runs(stores, moved, out, images, directions, terminal.note)
    terminal.note(f"\n{diagnosis}\n\nData and plots: {diagnosis.folder}. Each run's report.html shows them too.")
    return diagnosis


def predict(
    run: "str | Path | Result",
    images: "Data | Sequence[str | Path]",
    *,
    out: str | Path | None = None,
    top_k: int = 1,
    overrides: Mapping[str, Any] | None = None,
) -> "pd.DataFrame":
    """Labels image files, and the images of folders and tables. An unreadable one gets a row with its error.

    A text model takes texts, and tables and files of them.
    """
    if top_k < 1:
        raise UserError(f"--top-k: should be 1 or more, not {top_k}.")
    with imports.quickly():
        from raytune_reg.inference import prediction

    sources = images if isinstance(images, Sequence) and not isinstance(images, str) else [_as_path(images)]
    settings = _load({}, {"data": ".", "overrides": overrides}).default.data
    if out:
        prediction.check_csv_target(out)
    table = prediction.predict_all(_fast_model(run), sources, settings, top_k)
    if out:
        prediction.write_csv(out, table)
    return table


def evaluate(
    run: "str | Path | Result", data: Data, *, split: str | None = None, overrides: Mapping[str, Any] | None = None
) -> "Evaluation":
    """Scores a run's model on labelled data. Of data with splits it takes test, unless `split` says otherwise."""
    settings = _load({}, {"data": data, "overrides": overrides}).default.data
    with imports.quickly():
        from raytune_reg.inference.evaluation import evaluate_source

    return evaluate_source(_fast_model(run), _store(run), settings, split)


def inspect(
    data: "Data | None" = None,
    *,
    corrections: str | Path | Sequence[str | Path] | None = None,
    space: Source | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> "Inspection":
    """Checks the data as a run would read and split it, and trains nothing."""
    config = _load(
        space or {}, {"data": data, "corrections": corrections, "seed": seed, "overrides": overrides}
    ).default
    from raytune_reg.data.inspection import inspect_samples
    from raytune_reg.data.samples import load_samples

    return inspect_samples(load_samples(config.data, config.train.seed))


def export(run: "str | Path | Result", *, onnx: str | Path) -> float:
    """Writes a run's model as ONNX. Returns how far onnxruntime's probabilities are from torch's."""
    from raytune_reg.inference.onnx_export import export_onnx
    from raytune_reg.runs.model_files import open_model

    return export_onnx(open_model(_store(run)), local_path(onnx))


def spaces() -> dict[str, str]:
    """The text of each shipped space, by its name."""
    return {name: path.read_text("utf-8") for name, path in shipped("space").items()}


def download(space: Source | None = None, **settings: Unpack[Settings]) -> list[str]:
    """Fetches the weights of every model in a space into the Hugging Face cache, and returns their names."""
    loaded = _load(space if space is not None else DEFAULT_SPACE, settings)
    from raytune_reg.models.loading import create_classifier

    models = {config.model.name: config.model for config in loaded.corners()}
    if (plan := loaded.default.search.plan) and not is_set(loaded.tree, "model.name"):
        models = {
            name: loaded.default.model.model_copy(update={"name": name, "image_size": 224}) for name in plan.models
        }
    for model in models.values():
        create_classifier(model, ["a", "b"], seed=0)
    return list(models)


def _load(source: Source, settings: Settings) -> Space:
    return load_space(source, _overrides(settings))


def _overrides(settings: Settings) -> dict[str, Any]:
    if unknown := [name for name in settings if name not in Settings.__annotations__]:
        raise TypeError(f"Unknown argument '{unknown[0]}'.{did_you_mean(unknown[0], Settings.__annotations__)}")
    flags = {key: value for name, key in _CONFIG_KEYS.items() if (value := settings.get(name)) is not None}
    if "data.path" in flags:
        flags["data.path"] = _as_path(flags["data.path"])
    if flags.get("data.corrections") in ([], ()):  # what the command line gives for a flag that is absent
        del flags["data.corrections"]
    return {**(settings.get("overrides") or {}), **flags}


def _as_path(data: Any) -> str | Path:
    if isinstance(data, str | os.PathLike):
        return data if isinstance(data, str) else Path(data)
    from raytune_reg.data.tables.parquet import store_frame

    return store_frame(data)


def _usual_space(settings: Settings) -> str:
    from raytune_reg.data.sources.resolver import holds_text

    data = {key: value for key, value in _overrides(settings).items() if key.partition(".")[0] == "data"}
    return "text" if holds_text(load_space({}, data).default.data) else DEFAULT_SPACE


def _stored_space(out: str | Path | None, resume: bool) -> dict[str, Any] | None:
    if not (out and resume):
        return None
    from raytune_reg.runs.journal import Journal

    return Journal(_store(out)).history.space


def _run(
    space: Space, out: str | Path | None, address: str | None, resume: bool, quiet: bool, started: float
) -> "Result":
    with imports.quickly():
        from raytune_reg.pipeline.run import run_pipeline
        from raytune_reg.reporting.terminal import Terminal

    terminal = Terminal(quiet)
    result = run_pipeline(space, out, address, resume, started, terminal)
    terminal.conclude(result)
    return result


def _fast_model(run: "str | Path | Result") -> "Classifier":
    from raytune_reg.models.folding import for_inference
    from raytune_reg.runs.model_files import open_model
    from raytune_reg.training.hardware import pick_device

    return for_inference(open_model(_store(run)), pick_device())


def _store(run: "str | Path | Result") -> "Store":
    from raytune_reg.runs.store import Store

    return Store(run) if isinstance(run, str | Path) else run.store
