"""One draw from a table: a val split with wrong labels, and the remaining held-out images as the test split."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from table import Table
from torch import Tensor

from raytune_reg.audit.findings import LabelAudit
from raytune_reg.audit.labels import audit_labels
from raytune_reg.pipeline.noise import flip_labels


@dataclass(frozen=True)
class Draw:
    seed: int
    val: NDArray[np.int64]
    test: NDArray[np.int64]
    """Both are positions among the held-out images."""
    audit: LabelAudit
    """Of the train and then the val labels."""

    @property
    def val_labels(self) -> Tensor:
        return self.audit.labels[-len(self.val) :]

    @property
    def val_posterior(self) -> Tensor:
        return self.audit.posterior[-len(self.val) :]


def draw_split(table: Table, seed: int, val_size: int, noise: float) -> Draw:
    """`noise` is the share of val labels to flip, beyond any real wrong labels that the table has."""
    rng, trained = np.random.default_rng(seed), len(table.train_labels)
    val, test = np.split(rng.permutation(len(table.true_labels)), [val_size])
    classes = table.logits.shape[2]
    labels = flip_labels(table.given_labels[val], noise, classes, rng)
    features = torch.from_numpy(table.features[np.r_[:trained, trained + val]]).split(table.feature_widths, 1)
    audit = audit_labels(features, torch.from_numpy(np.r_[table.train_labels, labels]), classes)
    return Draw(seed, val, test, audit)
