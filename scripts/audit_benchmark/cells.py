"""The benchmark's cells: small data sets with known wrong labels, drawn from one set's stored features."""

import itertools
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

CLASSES, PER_CLASS, RATES, COPIES = (2, 3, 10, 100), (10, 30, 100), (0.05, 0.2, 0.4), (1, 2)
KINDS = ("uniform", "pairwise", "one-way")


class Cell(NamedTuple):
    classes: int
    per_class: int
    kind: str
    rate: float
    """The share of wrong labels. One-way noise moves that share of every second class, so it has about half as many."""
    copies: int


class Draw(NamedTuple):
    features: list[Tensor]
    true: Tensor
    given: Tensor
    groups: Tensor


class Pool:
    def __init__(self, file: Path) -> None:
        self.name = file.stem
        self.features, self.true, self.given = torch.load(file)

    def cells(self) -> Iterator[Cell]:
        noises = [("clean", 0.0), *itertools.product(KINDS, RATES)]
        if (self.true != self.given).any():
            noises.append(("real", round((self.true != self.given).double().mean().item(), 2)))
        for per_class in PER_CLASS:
            available = int((self.true.bincount() >= per_class).sum())
            counts = sorted({min(count, available) for count in CLASSES} - {0, 1})
            for classes, noise, copies in itertools.product(counts, noises, COPIES):
                yield Cell(classes, per_class, *noise, copies)

    def draw(self, cell: Cell, seed: int) -> Draw:
        rng = np.random.default_rng([seed, zlib.crc32(repr(cell._replace(copies=1)).encode())])
        true, given = self.true.numpy(), self.given.numpy()
        chosen = rng.permutation(np.flatnonzero(np.bincount(true) >= cell.per_class))[: cell.classes]
        usable = np.isin(given, chosen) | (cell.kind != "real")
        rows = np.concatenate([rng.permutation(np.flatnonzero(usable & (true == c)))[: cell.per_class] for c in chosen])
        rows, renumbered = rng.permutation(rows), np.zeros(true.max() + 1, np.int64)
        renumbered[chosen] = np.arange(cell.classes)
        true = renumbered[true[rows]]
        given = renumbered[given[rows]] if cell.kind == "real" else spoil(true, cell, rng)
        groups = torch.arange(len(rows)).repeat(cell.copies)
        features = [block[rows][groups] for block in self.features]
        return Draw(features, torch.from_numpy(true)[groups], torch.from_numpy(given)[groups], groups)


def spoil(true: np.ndarray, cell: Cell, rng: np.random.Generator) -> np.ndarray:
    exposed = np.flatnonzero((true % 2 == 0) & (true + 1 < cell.classes) | (cell.kind != "one-way"))
    flipped, given = rng.permutation(exposed)[: int(np.ceil(cell.rate * len(exposed) - 1e-9))], true.copy()
    given[flipped] += rng.integers(1, cell.classes, len(flipped)) if cell.kind == "uniform" else 1
    return given % cell.classes
