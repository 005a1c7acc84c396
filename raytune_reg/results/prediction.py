"""Uses an exported model: labels for new files, and scores on labelled ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from raytune_reg.config.schema import validate
from raytune_reg.data import decoding, folders, samples, sources
from raytune_reg.data.listing import LabelledFile
from raytune_reg.data.survey import survey
from raytune_reg.errors import UserError
from raytune_reg.models.classifier import Classifier
from raytune_reg.results import tables
from raytune_reg.results.export import stored_summary
from raytune_reg.results.run_folder import stored_samples
from raytune_reg.results.store import Store
from raytune_reg.settings import DataSettings, local_path
from raytune_reg.training.inference import compute_outputs

COLUMNS = ("path", "label", "confidence", "error")


@dataclass(frozen=True)
class Evaluation:
    accuracy: float
    balanced_accuracy: float
    """The mean of the classes' accuracies."""
    images: int
    trained_on: int
    """How many of them are copies of the run's training images."""
    split: str | None
    """Which split was scored, where the data has splits."""
    class_accuracy: dict[str, float]

    def __str__(self) -> str:
        ranked = sorted(self.class_accuracy.items(), key=lambda pair: pair[1])
        seen = f"\nThe model was trained on {self.trained_on:,} of these images, so this flatters it."
        weakest = ", ".join(f"{name} {score:.1%}" for name, score in ranked[:5])
        return (
            f"Accuracy: {self.accuracy:.2%} on {self.images:,} {f'{self.split} ' if self.split else ''}images\n"
            f"Mean over classes: {self.balanced_accuracy:.2%}\n"
            f"Weakest classes: {weakest}{seen * bool(self.trained_on)}"
        )


def collect_files(inputs: Sequence[str | Path], settings: DataSettings) -> tuple[list[str], list[str]]:
    """Each image as its row will name it, and where it is."""
    names, files = [], []
    for given in map(str, inputs):
        source = validate(DataSettings, {**settings.model_dump(), "path": given}, "data.")
        listing = sources.list_source(source, labelled=False)
        paths, place = [file.path for file in listing.files], local_path(given)
        files += samples.full_paths(listing.root, paths)
        if listing.root == Path(source.path or ""):
            paths = samples.full_paths(place, paths)
        elif place.is_file() and place.suffix.lower() not in sources.TABLE_SUFFIXES:
            paths = [str(place)]
        names += [folders.printable(PurePath(path)) for path in paths]
    return names, files


def predict_files(model: Classifier, names: list[str], files: list[str], top_k: int) -> pd.DataFrame:
    """A row for each file. Runners-up follow the four fixed columns, as label_2, confidence_2 and so on."""
    confidences, guesses, errors = _top_guesses(model, files, min(top_k, len(model.classes)))
    table = pd.DataFrame({"path": names, "label": None, "confidence": None, "error": errors})
    for rank in range(guesses.shape[1]):
        suffix = f"_{rank + 1}" if rank else ""
        for name, values in ("label", np.array(model.classes)[guesses[:, rank]]), ("confidence", confidences[:, rank]):
            table[name + suffix] = pd.Series(values).where(table["error"].isna())
    return table


def check_csv_target(out: str | Path) -> None:
    """Earlier predictions may be replaced. Any other file may be the user's own labels."""
    if "://" in str(out):
        raise UserError(f"{out}: --out of predict takes a local file.")
    path = local_path(out)
    if path.is_dir():
        raise UserError(f"{out}: is a folder; --out takes a file name, such as labels.csv.")
    header = ",".join(COLUMNS).encode()
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if file.read(len(header)) != header:
                raise UserError(f"{out}: exists and holds no predictions. Give --out another name.")


def write_csv(out: str | Path, table: pd.DataFrame) -> None:
    path = local_path(out)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(tables.to_csv(table))


def evaluate_source(model: Classifier, run: Store, settings: DataSettings, split: str | None) -> Evaluation:
    """Of data with splits, scores the one asked for, or else test, val or train, in that order."""
    listing = sources.list_source(settings)
    stored, summary = stored_samples(run), stored_summary(run)
    known = stored.to_pydict() if stored else {"digest": [], "split": []}
    split_of = dict(zip(known["digest"], known["split"], strict=True))
    files: list[LabelledFile] = listing.files
    digests = survey(samples.full_paths(listing.root, [file.path for file in files]))["digest"].to_pylist()
    in_run = {file.path: split_of.get(digest) for file, digest in zip(files, digests, strict=True)}
    if all(in_run.values()) and "train" in in_run.values():  # the run's own data has its splits and corrections
        files = [file._replace(split=in_run[file.path]) if file.split in (None, "train") else file for file in files]
        if summary.get("best_config", {}).get("data", {}).get("corrections") and known["path"] == list(in_run):
            files = list(map(LabelledFile, known["path"], known["label"], known["split"]))
    present = {file.split for file in files}
    if split and split not in present:
        raise UserError(f"{settings.path}: has no '{split}' split.")
    split = split or next((name for name in ("test", "val", "train") if name in present), None)
    files = [file for file in files if file.split == split]
    labels = samples.label_indices(listing.root, files, model.classes, "the model")
    paths = samples.full_paths(listing.root, [file.path for file in files])
    _, guesses, errors = _top_guesses(model, paths, 1)
    decoding.refuse_unreadable(paths, errors)
    right = pd.Series(guesses[:, 0] == labels)
    by_class = {model.classes[label]: float(share) for label, share in right.groupby(labels).mean().items()}
    seen = ("train", "val") if summary.get("trained_on_val") else ("train",)
    trained_on = sum(in_run[file.path] in seen for file in files)
    return Evaluation(
        float(right.mean()), sum(by_class.values()) / len(by_class), len(files), trained_on, split, by_class
    )


def _top_guesses(
    model: Classifier, files: list[str], count: int
) -> tuple[NDArray[Any], NDArray[Any], list[str | None]]:
    tops, errors = [], []
    for chunk in decoding.decode_in_chunks(files, decoding.View(model.image_size, model.interpolation)):
        tops.append(compute_outputs(model, chunk.pixels).logits.softmax(1).cpu().topk(count))
        errors += chunk.errors
    confidences, guesses = (torch.cat(parts).numpy() for parts in zip(*tops, strict=True))
    return confidences.astype(float).round(6), guesses, errors
