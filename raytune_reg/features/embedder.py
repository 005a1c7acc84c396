"""One pass of a frozen backbone over images."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm.auto import tqdm

from raytune_reg import randomness
from raytune_reg.data.images.decoding import Decoded
from raytune_reg.models.classifier import Classifier, TextClassifier
from raytune_reg.models.feature_maps import FeatureMaps
from raytune_reg.models.folding import for_inference
from raytune_reg.settings import AugmentSettings
from raytune_reg.training import forward
from raytune_reg.training.batches import TrainingImages


@dataclass(frozen=True)
class Features:
    blocks: tuple[Tensor, ...]
    """Each is [images, width]. The middle stages' pooled outputs come first, and what the head reads comes last.

    On images unlike those of pretraining, the middle stages often say more.
    """

    @property
    def final(self) -> Tensor:
        return self.blocks[-1]

    def rows(self, indices: Tensor) -> "Features":
        return Features(tuple(block[indices] for block in self.blocks))

    def averaged_with(self, other: "Features") -> "Features":
        return Features(tuple((ours + theirs) / 2 for ours, theirs in zip(self.blocks, other.blocks, strict=True)))

    @classmethod
    def concatenated(cls, parts: Iterable["Features"]) -> "Features":
        return cls(tuple(map(torch.cat, zip(*(part.blocks for part in parts), strict=True))))


class Embedder:
    def __init__(self, model: Classifier, device: str) -> None:
        self.model, self.device = for_inference(model, device), torch.device(device)
        self.batch_size = forward.batch_size(self.device, math.prod(model.input_shape))
        self.maps = None
        with suppress(AttributeError, KeyError, IndexError), torch.no_grad():  # some families' stages give no maps
            maps = FeatureMaps(self.model)
            self.model(self.model.mean.new_zeros(1, *model.input_shape))
            self.maps = maps if maps.maps() else None

    def embed(self, inputs: NDArray[Any], *, mirrored: bool = False) -> Features:
        """Embed pixels, or sentence embeddings, in the form that the model takes outside training."""
        batches = forward.batches_of(inputs, self.model)
        features = self._embed((images.flip(3) if mirrored else images for images in batches), len(inputs))
        if isinstance(self.model, TextClassifier):
            # Untrained layers say less about a text than the sentence embedding before them.
            return Features((torch.tensor(inputs), features.final))
        return features

    def embed_augmented(self, decoded: Decoded, augment: AugmentSettings, view: int) -> Features:
        """Embed one random augmentation of each training image. `view` seeds it."""
        images = TrainingImages(decoded, self.model.image_size, self.device)
        key = randomness.epoch_key(0, "view", view)
        return self._embed(images.in_order(augment, key, self.batch_size), len(decoded.pixels))

    @torch.no_grad()
    def _embed(self, batches: Iterator[Tensor], count: int) -> Features:
        parts = []
        for images in tqdm(batches, "Embedding", -(-count // self.batch_size), leave=False, disable=None, delay=2):
            final = self.model(images).features.cpu()
            middle = [maps.mean(2).cpu() for maps in self.maps.maps()[1:-1]] if self.maps else []
            parts.append(Features((*middle, final)))
        return Features.concatenated(parts)
