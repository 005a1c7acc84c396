"""The verbs, for Python and for the command line. Heavy libraries load only once the arguments are checked."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from raytune_reg.config.loading import Source, load_space
from raytune_reg.config.space import Space
from raytune_reg.errors import UserError, did_you_mean
from raytune_reg.studies.experiment import plan_cells

if TYPE_CHECKING:
    import pandas as pd

    from raytune_reg.models.classifier import Classifier
    from raytune_reg.results.export import Result
    from raytune_reg.results.prediction import Evaluation
    from raytune_reg.results.store import Store
    from raytune_reg.studies.comparison import Comparison

DEFAULT_SPACE = "regsl"


class Settings(TypedDict, total=False):
    """Values that beat the file, and pin a key that it searches. None leaves the file's value."""

    data: str | Path | None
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
    source = space if space is not None else _stored_space(out, resume) or DEFAULT_SPACE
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
    """Searches each space for each noise setting and seed, and compares their test accuracies with the first's.

    `spaces` is a list, or a mapping from the names to show. `experiment` is a file that holds all three.
    """
    started = time.time()
    cells = plan_cells(spaces or (), experiment, noise or (), seeds, _overrides(settings))
    from raytune_reg.studies.comparison import run_comparison
    from raytune_reg.terminal import Terminal

    terminal = Terminal(quiet)
    terminal.announce_demo(cells[0].space)
    comparison = run_comparison(cells, out, address, resume, started, terminal.note)
    terminal.conclude_comparison(comparison)
    return comparison


def predict(
    run: "str | Path | Result",
    images: str | Path | Sequence[str | Path],
    *,
    out: str | Path | None = None,
    top_k: int = 1,
) -> "pd.DataFrame":
    """Labels image files, and the images below folders. An unreadable one gets a row with its error."""
    if top_k < 1:
        raise UserError(f"--top-k: should be 1 or more, not {top_k}.")
    from raytune_reg.results import prediction

    files = prediction.collect_files([images] if isinstance(images, str | Path) else images)
    if out:
        prediction.check_csv_target(out)
    table = prediction.predict_files(_open_model(run), files, top_k)
    if out:
        prediction.write_csv(out, table)
    return table


def evaluate(run: "str | Path | Result", data: str | Path, *, split: str | None = None) -> "Evaluation":
    """Scores a run's model on class folders. Of a folder with splits it takes test, unless `split` says otherwise."""
    from raytune_reg.results.prediction import evaluate_folder

    return evaluate_folder(_open_model(run), _store(run), Path(data).expanduser(), split)


def download(space: Source | None = None, **settings: Unpack[Settings]) -> list[str]:
    """Fetches the weights of every model in a space into the Hugging Face cache, and returns their names."""
    loaded = _load(space if space is not None else DEFAULT_SPACE, settings)
    from raytune_reg.models.loading import create_classifier

    models = {config.model.name: config.model for config in loaded.corners()}
    for model in models.values():
        create_classifier(model, ["a", "b"], seed=0)
    return list(models)


def _load(source: Source, settings: Settings) -> Space:
    return load_space(source, _overrides(settings))


def _overrides(settings: Settings) -> dict[str, Any]:
    if unknown := [name for name in settings if name not in Settings.__annotations__]:
        raise TypeError(f"Unknown argument '{unknown[0]}'.{did_you_mean(unknown[0], Settings.__annotations__)}")
    flags = {key: value for name, key in _CONFIG_KEYS.items() if (value := settings.get(name)) is not None}
    return {**(settings.get("overrides") or {}), **flags}


def _stored_space(out: str | Path | None, resume: bool) -> dict[str, Any] | None:
    if not (out and resume):
        return None
    from raytune_reg.results.journal import Journal

    return Journal(_store(out)).history.space


def _run(
    space: Space, out: str | Path | None, address: str | None, resume: bool, quiet: bool, started: float
) -> "Result":
    from raytune_reg.search.running import run_space
    from raytune_reg.terminal import Terminal

    terminal = Terminal(quiet)
    result = run_space(space, out, address, resume, started, terminal)
    terminal.conclude(result)
    return result


def _open_model(run: "str | Path | Result") -> "Classifier":
    from raytune_reg.results.export import open_model
    from raytune_reg.training.hardware import pick_device

    return open_model(_store(run)).to(pick_device())


def _store(run: "str | Path | Result") -> "Store":
    from raytune_reg.results.store import Store

    return Store(run) if isinstance(run, str | Path) else run.store
