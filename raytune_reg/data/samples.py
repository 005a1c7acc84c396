"""The one table of a run: each image with its label and split."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytune_reg.data import decoding, duplicates, sources
from raytune_reg.data.corrections import corrected_labels
from raytune_reg.data.listing import LabelledFile
from raytune_reg.data.splitting import UNUSED, Indices, cut_splits
from raytune_reg.data.survey import survey
from raytune_reg.errors import UserError, did_you_mean, some_of
from raytune_reg.settings import DataSettings

MAX_CLASSES = 10_000
STORED_COLUMNS = ["path", "label", "split", "digest"]


@dataclass(frozen=True)
class Samples:
    root: Path
    classes: list[str]
    table: pa.Table
    """path, label, split and the survey's columns. An image's id is its position within its split."""
    skipped: list[str]
    true_train_labels: Indices
    """Before any noise was injected. Only reports may use them."""
    relabelled: int = 0
    dropped: int = 0
    """By the user's corrections."""

    def count(self, split: str) -> int:
        return len(self.column(split, "split"))

    def files(self, split: str) -> list[str]:
        return full_paths(self.root, self.column(split, "path").to_pylist())

    def labels(self, split: str) -> Indices:
        positions = pc.index_in(self.column(split, "label"), pa.array(self.classes))
        return positions.to_numpy().astype(np.int64)

    def column(self, split: str, name: str) -> pa.ChunkedArray:
        return self.table[name].filter(pc.equal(self.table["split"], split))

    def with_labels(self, split: str, labels: Indices) -> "Samples":
        names = pa.array([self.classes[label] for label in labels], pa.string())
        rows = pc.equal(self.table["split"], split).combine_chunks()
        column = pc.replace_with_mask(self.table["label"], rows, names)
        return replace(self, table=self.table.set_column(1, "label", column))

    def decode(self, splits: Sequence[str], view: decoding.View) -> decoding.Decoded:
        digests = [digest for split in splits for digest in self.column(split, "digest").to_pylist()]
        return decoding.decode_cached([file for split in splits for file in self.files(split)], digests, view)

    def refuse_unreadable(self) -> None:
        used = self.table.filter(pc.field("split") != UNUSED)
        decoding.refuse_unreadable(full_paths(self.root, used["path"].to_pylist()), used["error"].to_pylist())


def load_samples(settings: DataSettings, seed: int, earlier: pa.Table | None = None) -> Samples:
    """A run that resumes gives its `earlier` table, and keeps those splits if the files are the same."""
    listing = sources.list_source(settings)
    source, paths = settings.path or listing.root, [file.path for file in listing.files]
    classes = sorted({file.label for file in listing.files if file.split in (None, "train")})
    if not 2 <= len(classes) <= MAX_CLASSES:
        found = f"only {some_of(classes)}" if len(classes) == 1 else f"{len(classes):,}"
        hint = sources.table_hint(source, listing)
        raise UserError(f"{source}: training needs 2 to {MAX_CLASSES:,} classes with images; found {found}.{hint}")
    labels = label_indices(listing.root, listing.files, classes, "the training images")
    table = survey(full_paths(listing.root, paths), near=settings.near_duplicates)

    if earlier and earlier["path"].to_pylist() == paths:
        splits = earlier["split"].to_numpy()
    else:
        together = [table["twins"].to_pylist(), [file.group for file in listing.files]]
        groups = duplicates.components(len(paths), list(map(duplicates.same_values, together)))
        given = np.array([file.split or "train" for file in listing.files], dtype=object)
        splits = cut_splits(given, labels, groups, settings, seed)

    # After the cut, so that a corrected run has the splits of the run before it.
    names, relabelled, dropped = [classes[label] for label in labels], 0, 0
    if settings.corrections:
        corrected = corrected_labels(settings.corrections, paths, names)
        relabelled = sum(new not in (None, old) for new, old in zip(corrected, names, strict=True))
        names, dropped = [new or old for new, old in zip(corrected, names, strict=True)], corrected.count(None)
        splits = np.where([new is None for new in corrected], UNUSED, splits)
        classes = sorted({name for name, split in zip(names, splits, strict=True) if split != UNUSED})
        if len({name for name, split in zip(names, splits, strict=True) if split == "train"}) < 2:
            raise UserError(f"{settings.corrections[-1]}: leaves fewer than two classes to train on.")
    for position, column in enumerate([paths, names, splits.tolist()]):
        table = table.add_column(position, STORED_COLUMNS[position], pa.array(column, pa.string()))
    samples = Samples(listing.root, classes, table.combine_chunks(), listing.skipped, labels, relabelled, dropped)
    return replace(samples, true_train_labels=samples.labels("train"))


def full_paths(root: Path, paths: Sequence[str]) -> list[str]:
    folder = str(root)
    return [os.path.join(folder, path) for path in paths]  # noqa: PTH118 (a Path for each of many files is slow)


def label_indices(root: Path, files: Sequence[LabelledFile], classes: list[str], owner: str) -> Indices:
    """A label matches its class in any letter case, unless two classes differ in nothing else."""
    exact, loose = {name: position for position, name in enumerate(classes)}, defaultdict(list)
    for name, position in exact.items():
        loose[name.casefold()].append(position)
    for file in (file for file in files if file.label not in exact):
        if len(matches := loose[file.label.casefold()]) != 1:
            hint = did_you_mean(file.label, classes)
            raise UserError(f"{root / file.path}: '{file.label}' is not a class of {owner}.{hint}")
        exact[file.label] = matches[0]
    return np.array([exact[file.label] for file in files], dtype=np.int64)
