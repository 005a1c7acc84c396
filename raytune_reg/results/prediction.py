"""Uses an exported model: labels for new files, and scores on labelled ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import torch

from raytune_reg.data import decoding, folders, samples
from raytune_reg.errors import UserError
from raytune_reg.models.classifier import Classifier
from raytune_reg.results import tables
from raytune_reg.results.run_folder import SAMPLES
from raytune_reg.results.store import Store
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
    """Which split was scored, where the folder has splits."""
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


def collect_files(inputs: Sequence[str | Path]) -> list[Path]:
    files: list[Path] = []
    for path in (Path(name).expanduser() for name in inputs):
        if not path.exists():
            raise UserError(f"{path}: no such file or folder.")
        found = [path / image for image in folders.find_images(path)[0]] if path.is_dir() else [path]
        if not found:
            raise UserError(f"{path}: holds no images.")
        files += found
    return files


def predict_files(model: Classifier, files: list[Path], top_k: int) -> pd.DataFrame:
    """A row for each file. Runners-up follow the four fixed columns, as label_2, confidence_2 and so on."""
    suffixes = ["", *(f"_{rank}" for rank in range(2, min(top_k, len(model.classes)) + 1))]
    blank = dict.fromkeys([*COLUMNS, *(name + suffix for suffix in suffixes for name in ("label", "confidence"))])
    rows = []
    for path, (probabilities, error) in zip(files, _probabilities(model, files), strict=True):
        row = blank | {"path": folders.printable(path), "error": error}
        if not error:
            for suffix, confidence, index in zip(suffixes, *probabilities.topk(len(suffixes)), strict=True):
                row[f"label{suffix}"] = model.classes[index]
                row[f"confidence{suffix}"] = round(confidence.item(), 6)
        rows.append(row)
    return pd.DataFrame(rows)


def check_csv_target(out: str | Path) -> None:
    """Earlier predictions may be replaced. Any other file may be the user's own labels."""
    if "://" in str(out):
        raise UserError(f"{out}: --out of predict takes a local file.")
    path = Path(out).expanduser()
    if path.is_dir():
        raise UserError(f"{out}: is a folder; --out takes a file name, such as labels.csv.")
    header = ",".join(COLUMNS).encode()
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if file.read(len(header)) != header:
                raise UserError(f"{out}: exists and holds no predictions. Give --out another name.")


def write_csv(out: str | Path, table: pd.DataFrame) -> None:
    path = Path(out).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(tables.to_csv(table))


def evaluate_folder(model: Classifier, run: Store, root: Path, split: str | None) -> Evaluation:
    """Of a folder with splits, scores the one asked for, or else test, val or train, in that order."""
    listing = folders.list_class_folders(root)
    known = tables.from_parquet(run.read(SAMPLES)).to_pydict() if run.exists(SAMPLES) else {"digest": [], "split": []}
    split_of = dict(zip(known["digest"], known["split"], strict=True))
    in_run = {file.path: split_of.get(samples.file_digest(root / file.path)) for file in listing.files}
    if all(in_run.values()) and "train" in in_run.values():  # the run's own data has the splits that it cut
        listing = folders.Listing(
            [
                replace(file, split=in_run[file.path] if file.split in (None, "train") else file.split)
                for file in listing.files
            ],
            [],
        )
    present = {file.split for file in listing.files}
    if split and split not in present:
        raise UserError(f"{root}: has no '{split}' split.")
    split = split or next((name for name in ("test", "val", "train") if name in present), None)
    listing = folders.Listing([file for file in listing.files if file.split == split], [])
    labels = torch.tensor(samples.label_indices(root, listing, model.classes, "the model"))
    files = [root / file.path for file in listing.files]
    results = [(scores.argmax(), error) for scores, error in _probabilities(model, files)]
    decoding.refuse_unreadable({path: error for path, (_, error) in zip(files, results, strict=True) if error})
    right = (torch.stack([guess for guess, _ in results]) == labels).double()
    trained_on = sum(in_run[file.path] == "train" for file in listing.files)
    by_class = {model.classes[label]: right[labels == label].mean().item() for label in labels.unique()}
    return Evaluation(
        right.mean().item(), sum(by_class.values()) / len(by_class), len(files), trained_on, split, by_class
    )


def _probabilities(model: Classifier, files: list[Path]) -> Iterator[tuple[torch.Tensor, str | None]]:
    paths = iter(files)
    for chunk in decoding.decode_in_chunks(files, decoding.View(model.image_size, model.interpolation)):
        for probabilities in compute_outputs(model, chunk.pixels).logits.softmax(1).cpu():
            yield probabilities, chunk.errors.get(next(paths))
