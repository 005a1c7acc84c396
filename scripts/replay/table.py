"""A recorded table: what every epoch of every config did, so that a search can be replayed without training."""

import json
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Table:
    space: dict[str, Any]
    params: list[dict[str, float]]
    """Of each config. The first is the space's default."""
    metrics: list[dict[str, float]]
    """Of each computed epoch. Configs that share an epoch share its row, here and in the arrays below."""
    rows: NDArray[np.int64]
    """[configs, epochs]"""
    seconds: NDArray[np.float64]
    logits: NDArray[np.float16]
    """[rows, held-out images, classes]"""
    averaged_logits: NDArray[np.float16]
    """The same, from the running average of the weights. It has no images if that was not recorded."""
    true_labels: NDArray[np.int64]
    """Of the held-out images."""
    given_labels: NDArray[np.int64]
    """The same, unless the table has real wrong labels."""
    train_labels: NDArray[np.int64]
    features: NDArray[np.float32]
    """[training and then held-out images, width]: what the probe reads, with the middle stages' features first."""
    feature_widths: list[int]

    def predictions(self, *, averaged: bool) -> NDArray[np.int64]:
        return self._predictions[averaged]

    @cached_property
    def _predictions(self) -> list[NDArray[np.int64]]:
        return [self.logits.argmax(2), self.averaged_logits.argmax(2)]

    def save(self, file: Path) -> None:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        np.savez(file, **{name: x if isinstance(x, np.ndarray) else json.dumps(x) for name, x in values.items()})

    @classmethod
    def load(cls, file: Path) -> "Table":
        with np.load(file) as stored:
            return cls(**{name: x if x.ndim else json.loads(x.item()) for name, x in stored.items()})
