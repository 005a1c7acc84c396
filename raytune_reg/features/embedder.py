"""One pass of a frozen backbone over images."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from raytune_reg import randomness
from raytune_reg.data.images.decoding import Decoded, View, decode, refuse_unreadable
from raytune_reg.data.images.parallel import map_chunks
from raytune_reg.data.progress import hidden_progress, progress_bar
from raytune_reg.models.classifier import Classifier, TextClassifier
from raytune_reg.models.feature_maps import FeatureMaps
from raytune_reg.models.folding import for_inference
from raytune_reg.settings import AugmentSettings
from raytune_reg.training import forward, hardware
from raytune_reg.training.batches import TrainingImages

_MAX_SIZE_FOR_PLAIN_ATTENTION = 384
"""Above this image size, the attention matrices would take too much memory."""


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
    def __init__(self, model: Classifier, device: str, *, bf16: bool = False) -> None:
        """With `bf16`, the backbone computes in it. The features are float32 in any case."""
        self.model, self.device, self.bf16 = for_inference(model, device), torch.device(device), bf16
        self._backbone = _prepared_for_bf16(self.model, self.device) if bf16 else self.model
        self.batch_size = forward.batch_size(self.device, math.prod(model.input_shape))
        self.maps = None
        with suppress(AttributeError, KeyError, IndexError), torch.no_grad():  # some families' stages give no maps
            maps = FeatureMaps(self._backbone)
            self._forward(self.model.mean.new_zeros(1, *model.input_shape))
            self.maps = maps if maps.maps() else None

    def embed(self, inputs: NDArray[Any], *, mirrored: bool = False) -> Features:
        """Embed pixels, or sentence embeddings, in the form that the model takes outside training."""
        batches = forward.batches_of(inputs, self.model)
        features = self._embed((images.flip(3) if mirrored else images for images in batches), len(inputs))
        if isinstance(self.model, TextClassifier):
            # Untrained layers say less about a text than the sentence embedding before them.
            return Features((torch.tensor(inputs), features.final))
        return features

    def embed_files(self, files: Sequence[str], view: View) -> Features:
        """Embed image files. The next chunks are decoded while the backbone works, and no pixels are kept."""
        parts, errors = [], []
        for chunk in map_chunks(partial(decode, view), files, "Embedding"):
            with hidden_progress(True):
                parts.append(self.embed(chunk.pixels))
            errors += chunk.errors
        refuse_unreadable(files, errors)
        return Features.concatenated(parts)

    def embed_augmented(self, decoded: Decoded, augment: AugmentSettings, view: int) -> Features:
        """Embed one random augmentation of each training image. `view` seeds it."""
        images = TrainingImages(decoded, self.model.image_size, self.device)
        key = randomness.epoch_key(0, "view", view)
        return self._embed(images.in_order(augment, key, self.batch_size), len(decoded.pixels))

    @torch.no_grad()
    def _embed(self, batches: Iterator[Tensor], count: int) -> Features:
        parts = []
        for images in progress_bar(batches, "Embedding", -(-count // self.batch_size)):
            final = self._forward(images).cpu()
            middle = [maps.mean(2).cpu() for maps in self.maps.maps()[1:-1]] if self.maps else []
            parts.append(Features((*middle, final)))
        return Features.concatenated(parts)

    def _forward(self, images: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            return self._backbone(images).features


def _prepared_for_bf16(model: Classifier, device: torch.device) -> Classifier:
    """Return a copy to run under autocast, which would otherwise cast the weights again for every batch."""
    fast = copy.deepcopy(model)
    plain_attention = model.image_size <= _MAX_SIZE_FOR_PLAIN_ATTENTION and not hardware.has_fast_bf16_attention(device)
    for layer in fast.net.modules():
        if type(layer) in (nn.Linear, nn.Conv2d):
            layer.bfloat16()
        if plain_attention and hasattr(layer, "fused_attn"):
            layer.fused_attn = False
    return fast
