"""Scores the audit's flags beside cleanlab's, on the same features, over a grid of small noisy sets.

    python scripts/audit_benchmark/flags.py FEATURES.pt... [--draws 5] [--out draws.csv]

Make the files with embed.py. A cell's F1 pools its draws. Both sides read the backbone's final features.
"""

from pathlib import Path

import pandas as pd
import typer
from cells import Cell, Pool
from joblib import Memory
from opponent import cleanlab_flags

from raytune_reg.audit.labels import audit_labels

SIDES = ["ours", "cleanlab"]
MOST_LAG = 0.05


def run_draws(pool: Pool, draws: int, cache: Path | None) -> pd.DataFrame:
    theirs, rows = Memory(cache, verbose=0).cache(cleanlab_flags), []
    for cell in pool.cells():
        for draw in (pool.draw(cell, seed) for seed in range(draws)):
            audit = audit_labels(draw.features[-1:], draw.given, cell.classes, draw.groups)
            wrong, (low, high) = (draw.given != draw.true).numpy(), audit.noise_interval
            row = {"set": pool.name, **cell._asdict(), "images": len(wrong), "wrong": wrong.sum()}
            row |= {"called_clean": not audit.suspects.any(), "rate_covered": low <= wrong.mean() <= high}
            both = audit.suspects.numpy(), theirs(draw.features[-1].numpy(), draw.given.numpy())
            for side, flags in zip(SIDES, both, strict=True):
                row |= {f"{side}_flagged": flags.sum(), f"{side}_found": (flags & wrong).sum()}
            rows.append(row)
    return pd.DataFrame(rows)


def summarize(draws: pd.DataFrame) -> pd.Series:
    sums = draws.groupby(["set", *Cell._fields]).sum()
    noisy, clean = sums.query("kind != 'clean'"), sums.query("kind == 'clean'")
    f1 = pd.DataFrame({s: 2 * noisy[f"{s}_found"] / (noisy[f"{s}_flagged"] + noisy["wrong"]) for s in SIDES})
    figures = {"noisy cells": len(f1), "cells that lag": (f1["ours"] < f1["cleanlab"] - MOST_LAG).sum()}
    for side in SIDES:
        figures[f"1 - F1, {side}"] = 1 - f1[side].mean()
        figures[f"1 - F1 with no copies, {side}"] = 1 - f1.query("copies == 1")[side].mean()
        figures[f"F1 at 5% noise, {side}"] = f1.query("rate == 0.05")[side].mean()
        figures[f"flagged in clean cells, {side}"] = (clean[f"{side}_flagged"] / clean["images"]).mean()
    figures["draws of 20% noise or more called clean"] = draws.query("wrong >= 0.2 * images")["called_clean"].sum()
    figures["the rate's interval holds it"] = draws["rate_covered"].mean()
    return pd.Series(figures)


def main(files: list[Path], draws: int = 5, out: Path | None = None, cache: Path | None = None) -> None:
    """--cache is a folder that keeps cleanlab's flags between runs."""
    results = pd.concat(run_draws(Pool(file), draws, cache) for file in files)
    table = {name: summarize(rows) for name, rows in results.groupby("set")} | {"all": summarize(results)}
    print(pd.DataFrame(table).round(3).to_string())
    if out:
        results.to_csv(out, index=False)


if __name__ == "__main__":
    typer.run(main)
