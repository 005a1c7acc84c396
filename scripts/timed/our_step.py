"""Prints the seconds of one RegSL step of ours, with every part of the method active. It needs no Ray."""

import itertools
from pathlib import Path

import torch
import typer
from stock import DEVICE, seconds_per_step

from raytune_reg.config.loading import load_space
from raytune_reg.pipeline.inputs import load_inputs
from raytune_reg.training.ranks import Ranks
from raytune_reg.training.trainer import Trainer


def main(data: Path, size: int, count: int, precision: str = "auto", cuda_graph: bool = False) -> None:
    overrides = {"data.path": data, "model.image_size": size, "train.precision": precision}
    overrides |= {"train.cuda_graph": cuda_graph, "methods.self_labeling": {"correct_epoch": 1, "reweight_epoch": 1}}
    config = load_space("regsl", overrides).default
    trainer = Trainer(config, *load_inputs(config).for_trial(config), Ranks(torch.device(DEVICE)))
    steps = itertools.chain.from_iterable(map(trainer.train_epoch, itertools.count(1)))
    next(steps)  # one more warm-up step, so that a graph is captured before the clock starts
    print(seconds_per_step(steps, count))


if __name__ == "__main__":
    typer.run(main)
