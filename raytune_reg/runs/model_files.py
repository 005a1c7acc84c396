"""The exported model in a run folder."""

import tempfile
from pathlib import Path

from raytune_reg.errors import UserError
from raytune_reg.models.classifier import Classifier
from raytune_reg.models.loading import load_classifier, save_classifier
from raytune_reg.runs.store import Store
from raytune_reg.runs.summary import holds_audit

FOLDER = "model"
_FILES = ("model.safetensors", "config.json")


def write_model(store: Store, model: Classifier) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        save_classifier(model, Path(scratch))
        for name in _FILES:
            store.write(f"{FOLDER}/{name}", Path(scratch, name).read_bytes())


def open_model(store: Store) -> Classifier:
    """Load the model of a run folder, or of a model folder alone."""
    complete = (folder for folder in (store.child(FOLDER), store) if all(map(folder.exists, _FILES)))
    if not (folder := next(complete, None)):
        if holds_audit(store):
            raise UserError(
                f"{store.address}: holds an audit, which has no model. To train one, use `raytune-reg tune`."
            )
        problem = "holds no exported model" if store.exists("") else "no such run folder"
        raise UserError(f"{store.address}: {problem}.")
    if store.is_local:
        return load_classifier(Path(folder.root))
    with tempfile.TemporaryDirectory() as scratch:
        for name in _FILES:
            Path(scratch, name).write_bytes(folder.read(name))
        return load_classifier(Path(scratch))
