"""One episode: the usual trainer on its support images, scored once on its queries."""

import copy
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import BaseModel
from torch import Tensor

from raytune_reg.config.schema import Config
from raytune_reg.data.images.decoding import Decoded
from raytune_reg.models.classifier import Classifier
from raytune_reg.models.head_only import HeadOnly
from raytune_reg.pipeline.inputs import TRAIN, Inputs
from raytune_reg.studies.fewshot import stacking
from raytune_reg.studies.fewshot.episodes import Episode
from raytune_reg.training import forward, probe_start
from raytune_reg.training.ranks import Ranks
from raytune_reg.training.trainer import Trainer, TrialData

# Rules of thumb for one core.
_SECONDS_PER_STEP = 1e-3
_SECONDS_PER_WEIGHT_AND_PIXEL = 4e-13
_STACKING_GAIN = 12


class Outcome(BaseModel):
    accuracy: float
    diverged: bool
    seconds: float


def starting_point(inputs: Inputs, config: Config) -> tuple[Classifier, TrialData]:
    """The model, and every image both as training and as scoring takes it.

    The head starts at zero. A few steps would not undo random weights, which cost a linear probe some 15 points.
    """
    labels = inputs.labels(TRAIN).numpy()
    if inputs.trains_on_features(config):
        features = inputs.features(config, TRAIN).final.numpy()
        model, images = HeadOnly(inputs.model(config)), TrialData(features[None], labels, features, labels)
        return _with_zero_head(model), images
    images = TrialData(inputs.as_trained(config), labels, inputs.as_scored(config, "train"), labels)
    return _with_zero_head(copy.deepcopy(inputs.model(config))), images


def likely_seconds(config: Config, start: Classifier, images: TrialData, episode: Episode) -> float:
    passes = config.train.epochs * len(episode.support) + len(episode.queries) / 3
    steps: float = config.train.epochs * max(1, len(episode.support) // config.train.batch_size)
    pixels = start.image_size**2 * isinstance(images.train, Decoded)
    weights = sum(weight.numel() for weight in start.parameters())
    steps /= _STACKING_GAIN if stacking.can_stack(config, start) else 1
    return steps * _SECONDS_PER_STEP + passes * pixels * weights * _SECONDS_PER_WEIGHT_AND_PIXEL


def run_episodes(
    start: Classifier,
    images: TrialData,
    config: Config,
    episodes: list[Episode],
    *,
    device: str,
    must_stop: Callable[[], bool] = lambda: False,
) -> list[Outcome]:
    """Of those that end before it must stop. The last epoch counts, since only the queries could pick another.

    Where they can be stacked, there may be no more of them than a stack holds.
    """
    stacked, outcomes = stacking.can_stack(config, start), list[Outcome]()
    for group in [episodes] if stacked else ([episode] for episode in episodes):
        began = time.monotonic()
        make = stacking.stacked_trainer if stacked else _trainer_for
        trainer = make(group, config, start, images, device)
        for epoch in range(1, config.train.epochs + 1):
            if any(must_stop() for _ in trainer.train_epoch(epoch)):
                return outcomes
            trainer.objective.end_epoch()
        queries = [images.val[episode.queries] for episode in group]
        if stacked:
            logits = [stacking.query_logits(trainer, k, torch.tensor(part)) for k, part in enumerate(queries)]
        else:
            logits = [forward.compute_outputs(trainer.model, queries[0]).logits]
        seconds = (time.monotonic() - began) / len(group)
        outcomes += [_outcome(own.cpu(), episode, seconds) for own, episode in zip(logits, group, strict=True)]
    return outcomes


def _outcome(logits: Tensor, episode: Episode, seconds: float) -> Outcome:
    """One that diverged counts as chance. Leaving it out would flatter the config."""
    if not logits.isfinite().all():
        return Outcome(accuracy=1 / logits.shape[1], diverged=True, seconds=seconds)
    return Outcome(accuracy=np.mean(logits.argmax(1).numpy() == episode.query_labels), diverged=False, seconds=seconds)


def _trainer_for(group: list[Episode], config: Config, start: Classifier, images: TrialData, device: str) -> Trainer:
    (episode,) = group
    rows, train = episode.support, images.train
    if isinstance(train, Decoded):
        train = replace(train, pixels=train.pixels[rows], aspects=train.aspects[rows])
    else:
        train = train[:, rows]
    data = TrialData(train, episode.support_labels, images.val[:0], episode.query_labels[:0])
    if config.needs_probe:  # with so few, no label can be doubted
        given = F.one_hot(torch.tensor(episode.support_labels), len(start.classes)).float()
        features = forward.compute_outputs(start, images.val[rows]).features
        start, data = probe_start.start_from_probe(start, data, features, given, device)
    seeded = config.model_copy(update={"train": config.train.model_copy(update={"seed": episode.seed})})
    return Trainer(seeded, start, data, Ranks(torch.device(device)))


@torch.no_grad()
def _with_zero_head(model: Classifier) -> Classifier:
    for parameter in model.head_parameters():
        parameter.zero_()
    return model
