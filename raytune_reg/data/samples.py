"""The one table of a run: each image with its label and split."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raytune_reg.data.folders import Listing, list_class_folders
from raytune_reg.errors import UserError, did_you_mean, some_of
from raytune_reg.settings import DataSettings

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Samples:
    root: Path
    classes: list[str]
    table: pa.Table
    """path, label, split and digest. An image's id is its position within its split."""
    skipped: list[str]
    true_train_labels: Indices
    """Before any noise was injected. Only reports may use them."""

    def count(self, split: str) -> int:
        return len(self._column(split, "path"))

    def files(self, split: str) -> list[Path]:
        return [self.root / path for path in self._column(split, "path").to_pylist()]

    def labels(self, split: str) -> Indices:
        positions = pc.index_in(self._column(split, "label"), pa.array(self.classes))
        return positions.to_numpy().astype(np.int64)

    def with_labels(self, split: str, labels: Indices) -> "Samples":
        names = pa.array([self.classes[label] for label in labels], pa.string())
        rows = pc.equal(self.table["split"], split).combine_chunks()
        column = pc.replace_with_mask(self.table["label"], rows, names)
        return replace(self, table=self.table.set_column(1, "label", column))

    def _column(self, split: str, name: str) -> pa.ChunkedArray:
        return self.table.filter(pc.field("split") == split)[name]


def load_samples(root: Path, settings: DataSettings, seed: int) -> Samples:
    listing = list_class_folders(root)
    splits = np.array([file.split or "train" for file in listing.files], dtype=object)
    classes = sorted({file.label for file in listing.files if file.split in (None, "train")})
    if len(classes) < 2:
        found = f"only {some_of(classes)}" if classes else "none"
        raise UserError(f"{root}: training needs two or more class folders with images; found {found}.")
    labels = label_indices(root, listing, classes, "the training images")
    digests = np.array([file_digest(root / file.path) for file in listing.files])

    # A stream for each purpose, so that a change to one setting leaves the other draws as they were.
    test_rng, val_rng, size_rng = np.random.default_rng(seed).spawn(3)
    for split, fraction, rng in (("test", settings.test_fraction, test_rng), ("val", settings.val_fraction, val_rng)):
        if fraction and split not in splits:
            splits[_cut(np.flatnonzero(splits == "train"), labels, digests, fraction, rng)] = split
            if split not in splits:
                raise UserError(f"{root}: too few different images to cut a {split} split from.")
    if not settings.val_fraction:
        splits[splits == "val"] = "unused"
    if settings.train_size:
        rows = np.flatnonzero(splits == "train")
        if settings.train_size > len(rows):
            raise UserError(f"data.train_size: {settings.train_size} is more than the {len(rows)} there are.")
        splits[size_rng.permutation(rows)[settings.train_size :]] = "unused"

    table = pa.table(
        {
            "path": [file.path for file in listing.files],
            "label": [classes[label] for label in labels],
            "split": splits.tolist(),
            "digest": digests.tolist(),
        }
    )
    return Samples(root, classes, table, listing.skipped, labels[splits == "train"])


def label_indices(root: Path, listing: Listing, classes: list[str], owner: str) -> Indices:
    index = {name: position for position, name in enumerate(classes)}
    if stranger := next((file for file in listing.files if file.label not in index), None):
        raise UserError(
            f"{root / stranger.path}: '{stranger.label}' is not a class of {owner}."
            + did_you_mean(stranger.label, classes)
        )
    return np.array([index[file.label] for file in listing.files], dtype=np.int64)


def _cut(
    rows: Indices, labels: Indices, digests: NDArray[np.str_], fraction: float, rng: np.random.Generator
) -> Indices:
    """That share of each class: at least one image, and never the last. Copies of a file stay together."""
    originals = rng.permutation(rows[np.sort(np.unique(digests[rows], return_index=True)[1])])
    taken = []
    for label in np.unique(labels[originals]):
        members = originals[labels[originals] == label]
        taken += members[: min(max(1, round(fraction * len(members))), len(members) - 1)].tolist()
    return rows[np.isin(digests[rows], digests[taken])]


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:
        return ""  # decoding lists it, together with every other unreadable file
