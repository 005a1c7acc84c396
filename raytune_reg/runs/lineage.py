"""Finds the samples that an exported model has trained on, in its own run and in the runs that it started from."""

from collections.abc import Iterable
from pathlib import Path

from raytune_reg.config.schema import Config
from raytune_reg.runs import checkpoints, model_files, tables
from raytune_reg.runs.run_folder import SAMPLES, SEEN_BY_START, stored_samples
from raytune_reg.runs.store import Store
from raytune_reg.runs.summary import read_summary
from raytune_reg.settings import ModelSettings


def seen_by_starts(configs: Iterable[Config]) -> frozenset[str]:
    """Return the digests that any model has trained on which these configs, or their plans, could start from."""
    models = []
    for config in configs:
        planned = config.search.plan.models if config.search.plan else []
        models += [config.model, *(ModelSettings(name=name) for name in planned)]
    folders = set(filter(None, map(_source_folder, models)))
    return frozenset(digest for folder in folders for digest in seen_by_model(Store(folder)))


def seen_by_model(store: Store, visited: tuple[str, ...] = ()) -> set[str]:
    """Return the digests that the model of a run has trained on. `store` is the run's folder, or the model's in it."""
    if not store.exists(SAMPLES) and store.root.endswith(f"/{model_files.FOLDER}"):
        store = Store((store.root if store.is_local else store.address).removesuffix(model_files.FOLDER))
    if store.root in visited or not (samples := stored_samples(store)):
        return set()
    summary, rows = read_summary(store), samples.select(["digest", "split"]).to_pydict()
    splits = ("train",) if summary and not summary["trained_on_val"] else ("train", "val")
    seen = {digest for digest, split in zip(rows["digest"], rows["split"], strict=True) if split in splits}
    if store.exists(SEEN_BY_START):
        return seen.union(tables.from_parquet(store.read(SEEN_BY_START))["digest"].to_pylist())
    # An earlier release did not write that file, so look in the run that this one started from.
    source = summary and _source_folder(ModelSettings(**summary["best_config"]["model"]))
    return seen | seen_by_model(Store(source), (*visited, store.root)) if source else seen


def _source_folder(model: ModelSettings) -> Path | None:
    if model.weights:
        folder = Path(model.weights).parent
        return folder.parent if folder.name in (model_files.FOLDER, checkpoints.FOLDER) else None
    is_local = model.pretrained and model.name.startswith("local-dir:")
    return Path(model.name.removeprefix("local-dir:")) if is_local else None
