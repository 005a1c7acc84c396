"""Checks `accuracy_estimate` against the accuracy on clean test labels.

    python scripts/audit_benchmark/accuracy.py WEAK.pt STRONG.pt [--train 400] [--val 200] [--draws 3]

The files hold two backbones' features of the same images; make them with embed.py. A linear head on each backbone is
judged by the audit of each, and then refitted with val. The images outside train and val are the test split.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import typer
from cells import Cell, Pool, spoil

from raytune_reg.audit.accuracy import estimate_accuracy
from raytune_reg.audit.labels import audit_labels
from raytune_reg.audit.probe import fit_head

NOISES = ("clean", 0), ("uniform", 0.2), ("uniform", 0.5), ("pairwise", 0.3), ("one-way", 0.3)


def run_draw(pools: list[Pool], kind: str, rate: float, train: int, val: int, seed: int) -> Iterator[dict]:
    rng, known, classes = np.random.default_rng([seed, train]), train + val, int(pools[0].true.max()) + 1
    order = rng.permutation(len(pools[0].true))
    true, given = pools[0].true[order], pools[0].given[order[:known]]
    if kind != "real":
        given = torch.from_numpy(spoil(true[:known].numpy(), Cell(classes, 0, kind, rate, 1), rng))
    features = {pool.name: pool.features[-1][order] for pool in pools}
    audits = {
        (name, count): audit_labels([rows[:count]], given[:count], classes)
        for (name, rows), count in itertools.product(features.items(), (train, known))
    }
    logits = {
        (name, count): torch.nn.functional.linear(
            features[name], *fit_head(features[name][:count], audit.posterior, 0.05)
        )
        for (name, count), audit in audits.items()
    }
    for judge, model, count in itertools.product(features, features, (train, known)):
        if count == train or judge == model:
            before = logits[model, train][train:known]
            value, (low, high), _ = estimate_accuracy(before, audits[judge, known], growth=count / train)
            accuracy = (logits[model, count].argmax(1) == true)[known:].double().mean().item()
            yield {
                "case": f"{model}, {'refitted' if count > train else f'judged by {judge}'}",
                "noise": f"{kind} {rate or ''}",
                "bias": value - accuracy,
                "error": abs(value - accuracy),
                "covered": low <= accuracy <= high,
                "half width": (high - low) / 2,
                "agreement's error": abs((before.argmax(1) == given[train:]).double().mean().item() - accuracy),
            }


def main(files: list[Path], train: int = 400, val: int = 200, draws: int = 3) -> None:
    pools = list(map(Pool, files))
    noises = [*NOISES, ("real", 0)] if (pools[0].true != pools[0].given).any() else NOISES
    seeds = itertools.count()
    rows = pd.DataFrame(
        row for noise in noises for _ in range(draws) for row in run_draw(pools, *noise, train, val, next(seeds))
    ).assign(all="all")
    means = pd.concat(rows.groupby(key).mean(numeric_only=True) for key in ("case", "noise", "all"))
    print((100 * means).round(1).to_string())


if __name__ == "__main__":
    typer.run(main)
