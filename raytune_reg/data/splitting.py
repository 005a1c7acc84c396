"""Cuts the splits that a source lacks, by class and by seed."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from raytune_reg.errors import UserError
from raytune_reg.settings import DataSettings

Indices = NDArray[np.int64]
Splits = NDArray[np.object_]

UNUSED = "unused"


def cut_splits(given: Splits, labels: Indices, groups: Indices, settings: DataSettings, seed: int) -> Splits:
    """Rows of one group stay on one side of every cut."""
    splits, sizes = given.copy(), settings.per_class
    # A stream for each purpose, so that a change to one setting leaves the other draws as they were.
    test_rng, val_rng, size_rng = np.random.default_rng(seed).spawn(3)
    for split, fraction, rng in (("test", settings.test_fraction, test_rng), ("val", settings.val_fraction, val_rng)):
        if (fraction or sizes) and split not in splits:
            amount = _fixed(getattr(sizes, split)) if sizes else _share(fraction)
            splits[_cut(np.flatnonzero(splits == "train"), labels, groups, amount, rng)] = split
            if split not in splits:
                raise UserError(
                    f"{settings.path}: too few different images or groups to cut a {split} split from. "
                    "If a table's group or patient column should be ignored: --set data.columns.group=false"
                )
    if not settings.val_fraction:
        splits[splits == "val"] = UNUSED
    if sizes:
        for members in _by_label(size_rng.permutation(np.flatnonzero(splits == "train")), labels):
            splits[members[sizes.train :]] = UNUSED
    if settings.train_size:
        rows = np.flatnonzero(splits == "train")
        if settings.train_size > len(rows):
            raise UserError(f"data.train_size: {settings.train_size} is more than the {len(rows)} there are.")
        splits[size_rng.permutation(rows)[settings.train_size :]] = UNUSED
    return splits


def _fixed(count: int) -> Callable[[int], int]:
    return lambda _: count


def _share(fraction: float) -> Callable[[int], int]:
    return lambda members: max(1, round(fraction * members))


def _cut(
    rows: Indices, labels: Indices, groups: Indices, amount: Callable[[int], int], rng: np.random.Generator
) -> Indices:
    """About that many images of each class, and never its last group. A group counts for its first row's class."""
    firsts, sizes = (
        rng.permutation(rows[np.sort(np.unique(groups[rows], return_index=True)[1])]),
        np.bincount(groups[rows]),
    )
    chosen = []
    for members in _by_label(firsts, labels):
        counts = sizes[groups[members]]
        wanted = amount(int(counts.sum()))
        fitting = members[counts <= max(2 * wanted, counts.min())]
        needed = np.searchsorted(sizes[groups[fitting]].cumsum(), wanted) + 1
        chosen.append(fitting[: min(needed, len(members) - 1)])
    taken = np.isin(groups[rows], groups[np.concatenate(chosen)])
    # A group of mixed labels may have carried off all of a small class.
    for label in np.setdiff1d(labels[rows], labels[rows[~taken]]):
        taken &= groups[rows] != groups[rows[labels[rows] == label][0]]
    return rows[taken]


def _by_label(rows: Indices, labels: Indices) -> list[Indices]:
    ordered = rows[np.argsort(labels[rows], kind="stable")]
    return np.split(ordered, np.unique(labels[ordered], return_index=True)[1][1:])
