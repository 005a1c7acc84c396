"""What work costs on the driver, measured on a few images, for plans and deadlines."""

import itertools
import time
import timeit

import numpy as np
import torch

from raytune_reg.config.schema import Config
from raytune_reg.pipeline.inputs import Inputs
from raytune_reg.training import forward
from raytune_reg.training.ranks import Ranks
from raytune_reg.training.trainer import Trainer

RAY_SECONDS = 20.0
"""To start it and its workers."""
_CLOSING_SECONDS = 5.0
"""For stopping Ray, writing the model and the report, and leaving Python."""


def seconds_to_score(inputs: Inputs, config: Config) -> float:
    """For one image."""
    embedder, (channels, *sides) = inputs.embedder(config), inputs.model(config).input_shape
    count = min(embedder.batch_size, 64) // (2 if inputs.device == "cpu" else 1)
    pixels = np.random.default_rng(0).integers(0, 256, (count, *sides, channels), np.uint8)
    times = timeit.repeat(lambda: forward.compute_outputs(embedder.model, pixels).logits.cpu(), number=1, repeat=2)
    return min(times) / count


def seconds_to_train(inputs: Inputs, config: Config) -> float:
    """For one image."""
    with torch.random.fork_rng(devices=[]):
        trainer = Trainer(config, *inputs.for_trial(config), Ranks(torch.device(inputs.device)))
        steps = itertools.chain.from_iterable(map(trainer.train_epoch, itertools.count(1)))
        ends = []
        for _ in itertools.islice(steps, 4):
            trainer.model.head[0].weight.sum().item()  # waits for a GPU
            ends.append(time.monotonic())
    return float(np.diff(ends).min()) / trainer.batch_size


def seconds_to_fit_probe(inputs: Inputs) -> float:
    """Once the features are there. Not measured, but a rule of thumb for two cores."""
    count = inputs.samples.count("train") + inputs.samples.count("val")
    return 4 * min(count / 3000, 1) ** 2 + count * (3e-4 + 2e-6 * len(inputs.samples.classes))


def seconds_to_close(inputs: Inputs, config: Config, per_image: float) -> float:
    """From the end of training to the end of the command."""
    scored = inputs.samples.count("test") + inputs.samples.count("val") * (not config.trains_head_only)
    return _CLOSING_SECONDS + 1.1 * per_image * scored
