"""Labels new images or texts with an exported model."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

import numpy as np
import pandas as pd
from torch import Tensor

from raytune_reg.config.schema import validate
from raytune_reg.data import folders, label_sets, samples, texts
from raytune_reg.data.images import decoding
from raytune_reg.data.sources import resolver
from raytune_reg.data.tables import spreadsheets
from raytune_reg.errors import UserError
from raytune_reg.models.classifier import Classifier, TextClassifier
from raytune_reg.runs import tables
from raytune_reg.settings import DataSettings, local_path
from raytune_reg.training.forward import compute_outputs

_COLUMNS = ("label", "confidence", "error")
_TEXTS_PER_CHUNK = 20_000


def collect_files(inputs: Sequence[str | Path], settings: DataSettings) -> tuple[list[str], list[str]]:
    """Each image as its row will name it, and where it is."""
    names, files = [], []
    for given in map(str, inputs):
        source = validate(DataSettings, {**settings.model_dump(), "path": given}, "data.")
        listing = resolver.list_source(source, labelled=False)
        paths, place = [file.path for file in listing.files], local_path(given)
        files += samples.full_paths(listing.root, paths)
        if listing.root == Path(source.path or ""):
            paths = samples.full_paths(place, paths)
        elif place.is_file() and place.suffix.lower() not in resolver.TABLE_SUFFIXES:
            paths = [str(place)]
        names += [folders.printable(PurePath(path)) for path in paths]
    return names, files


def collect_texts(inputs: Sequence[str | Path], settings: DataSettings) -> list[str]:
    """Each input is a file of texts, or else a text."""
    found = []
    for given in inputs:
        text = "" if pd.isna(given) else str(given)
        is_table = (place := local_path(text)).suffix.lower() in resolver.TABLE_SUFFIXES
        if is_table and os.path.isfile(place):  # noqa: PTH113 (pathlib's raises on a long name)
            found += resolver.read_texts(place, settings)
        elif isinstance(given, Path) or is_table or (text and len(inputs) == 1 and os.path.exists(place)):  # noqa: PTH110
            raise UserError(f"{given}: no such table or .txt file. If it is a text to label, put it in a table.")
        else:
            found.append(spreadsheets.tidy(text))
    if not found:
        raise UserError("There is no text to label.")
    return found


def predict_all(model: Classifier, inputs: Sequence[str | Path], settings: DataSettings, top_k: int) -> pd.DataFrame:
    """A row for each image or text. Runners-up, or each label's probability, follow the four fixed columns."""
    if isinstance(model, TextClassifier):
        first, names = "text", (items := collect_texts(inputs, settings))
    else:
        first, (names, items) = "path", collect_files(inputs, settings)
    parts, errors = [], []
    for logits, causes in logits_in_chunks(model, items):
        chances = model.task.probabilities(logits)
        parts.append(
            _every_label(chances, model.classes)
            if model.task.multi_label
            else _best_classes(chances, model.classes, top_k)
        )
        errors += causes
    table = pd.concat(parts, ignore_index=True).where(pd.Series(errors).isna(), axis=0)
    table.insert(0, first, names)
    table.insert(len(_COLUMNS), "error", errors)
    return table


def logits_in_chunks(model: Classifier, items: list[str]) -> Iterator[tuple[Tensor, list[str | None]]]:
    """Of files, or of texts for a text model. Beside them, the cause for each that cannot be read."""
    if isinstance(model, TextClassifier):
        for start in range(0, len(items), _TEXTS_PER_CHUNK):
            chunk = items[start : start + _TEXTS_PER_CHUNK]
            logits = compute_outputs(model, texts.embed(model.net.encoder, chunk)).logits
            yield logits.cpu(), [None if text else "has no text" for text in chunk]
        return
    for decoded in decoding.decode_in_chunks(items, decoding.View(model.image_size, model.interpolation)):
        yield compute_outputs(model, decoded.pixels).logits.cpu(), decoded.errors


def check_csv_target(out: str | Path) -> None:
    """Earlier predictions may be replaced. Any other file may be the user's own labels."""
    if "://" in str(out):
        raise UserError(f"{out}: --out of predict takes a local file.")
    path = local_path(out)
    if path.is_dir():
        raise UserError(f"{out}: is a folder; --out takes a file name, such as labels.csv.")
    headers = [",".join([first, *_COLUMNS]).encode() for first in ("path", "text")]
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if file.read(len(headers[0])) not in headers:
                raise UserError(f"{out}: exists and holds no predictions. Give --out another name.")


def write_csv(out: str | Path, table: pd.DataFrame) -> None:
    path = local_path(out)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(tables.to_csv(table))


def _best_classes(probabilities: Tensor, classes: list[str], count: int) -> pd.DataFrame:
    confidences, guesses = (part.numpy() for part in probabilities.topk(min(count, len(classes))))
    columns: dict[str, object] = {}
    for rank in range(guesses.shape[1]):
        suffix = f"_{rank + 1}" if rank else ""
        columns[f"label{suffix}"] = label_sets.decode(guesses[:, rank], classes)
        columns[f"confidence{suffix}"] = confidences[:, rank].astype(float).round(6)
    return pd.DataFrame(columns)


def _every_label(probabilities: Tensor, classes: list[str]) -> pd.DataFrame:
    """The confidence is that of the least sure yes or no."""
    each = probabilities.double().numpy()
    chosen = {"label": label_sets.decode(each > 0.5, classes), "confidence": np.maximum(each, 1 - each).min(1)}
    return pd.DataFrame(chosen | {f"probability_{name}": each[:, k] for k, name in enumerate(classes)}).round(6)
