"""Stores a folder's frozen features and labels, for the audit's benchmarks.

    python scripts/audit_benchmark/embed.py FOLDER features.pt [--model NAME] [--image-size 224] [--truth CSV]

The folder's labels must be true. With --truth, a CSV of `path,true_label`, its train and val images keep their real
wrong labels, and the true ones are stored beside them.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
import typer

from raytune_reg.config.loading import load_space
from raytune_reg.pipeline.inputs import load_inputs


def main(
    data: Path,
    out: Path,
    model: str = "vit_small_patch14_dinov2.lvd142m",
    image_size: int = 224,
    truth: Path | None = None,
    per_class: int = 150,
) -> None:
    config = load_space({}, {"data.path": data, "model.name": model, "model.image_size": image_size}).default
    inputs, splits = load_inputs(config), ("train", "val") if truth else ("train", "val", "test")
    rows, given = inputs.samples.rows(splits).to_pandas(), inputs.labels(splits)
    true, kept = given, np.sort(rows.sort_values("path").groupby("label").head(per_class).index)
    if truth:
        names = pd.read_csv(truth, dtype=str, index_col="path")["true_label"][rows["path"]]
        true, kept = torch.tensor(names.map(inputs.samples.classes.index).to_numpy()), np.arange(len(rows))
    blocks = inputs.features(config, splits).rows(torch.from_numpy(kept)).blocks
    torch.save((list(blocks), true[kept], given[kept]), out)


if __name__ == "__main__":
    typer.run(main)
