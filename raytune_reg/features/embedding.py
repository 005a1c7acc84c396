"""One pass of a frozen backbone over images."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from raytune_reg import randomness
from raytune_reg.data.images.decoding import Decoded
from raytune_reg.models.classifier import Classifier, TextClassifier
from raytune_reg.models.feature_maps import FeatureMaps
from raytune_reg.models.folding import for_inference
from raytune_reg.settings import AugmentSettings
from raytune_reg.training import forward
from raytune_reg.training.batches import NO_AUGMENTATION, TrainingImages


class Embedding(NamedTuple):
    features: Tensor
    """What the head reads."""
    earlier: list[Tensor]
    """The middle stages' outputs, pooled. On images unlike the pretraining's, they often say more."""


def joined(parts: Iterable[Embedding]) -> Embedding:
    features, earlier = zip(*parts, strict=True)
    return Embedding(torch.cat(features), [torch.cat(stage) for stage in zip(*earlier, strict=True)])


def averaged(one: Embedding, other: Embedding) -> Embedding:
    return Embedding((one[0] + other[0]) / 2, [(a + b) / 2 for a, b in zip(one[1], other[1], strict=True)])


class Embedder:
    def __init__(self, model: Classifier, device: str) -> None:
        self.model, self.device = for_inference(model, device), torch.device(device)
        self.batch_size = forward.batch_size(self.device, math.prod(model.input_shape))
        self.maps = None
        with suppress(AttributeError, KeyError, IndexError), torch.no_grad():  # some families' stages give no maps
            maps = FeatureMaps(self.model)
            self.model(self.model.mean.new_zeros(1, *model.input_shape))
            self.maps = maps if maps.maps() else None

    def of_training_images(
        self, decoded: Decoded, augment: AugmentSettings = NO_AUGMENTATION, view: int = 0, *, mirrored: bool = False
    ) -> Embedding:
        images = TrainingImages(decoded, self.model.image_size, self.device)
        key = randomness.epoch_key(0, "view", view)
        return self._embed(images.in_order(augment, key, self.batch_size), len(decoded.pixels), mirrored)

    def of_inputs(self, inputs: NDArray[Any], *, mirrored: bool = False) -> Embedding:
        found = self._embed(forward.batches_of(inputs, self.model), len(inputs), mirrored)
        # Untrained layers say less about a text than the sentence embedding before them.
        return found._replace(earlier=[torch.tensor(inputs)]) if isinstance(self.model, TextClassifier) else found

    @torch.no_grad()
    def _embed(self, batches: Iterator[Tensor], count: int, mirrored: bool) -> Embedding:
        parts = []
        for images in tqdm(batches, "Embedding", -(-count // self.batch_size), leave=False, disable=None, delay=2):
            features = self.model(images.flip(3) if mirrored else images).features.cpu()
            parts.append(
                Embedding(features, [maps.mean(2).cpu() for maps in self.maps.maps()[1:-1]] if self.maps else [])
            )
        return joined(parts)
