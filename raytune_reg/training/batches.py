"""Training images as batches on the device."""

import warnings
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from raytune_reg import randomness
from raytune_reg.data import augment
from raytune_reg.data.decoding import Decoded
from raytune_reg.settings import AugmentSettings, TrainSettings
from raytune_reg.training import hardware


class TrainingImages:
    def __init__(
        self, decoded: Decoded, size: int, device: torch.device, dtype: torch.dtype, layout: torch.memory_format
    ) -> None:
        self.size = size
        self.device = device
        self.dtype = dtype
        self.layout = layout
        self.aspects = torch.tensor(decoded.aspects)
        with warnings.catch_warnings(action="ignore"):  # shared memory is read-only, and we only read it
            self.pixels = torch.from_numpy(decoded.pixels)
        if hardware.fits_on_device(self.pixels.nbytes, device):
            self.pixels = self.pixels.to(device)

    def shuffled(
        self, settings: TrainSettings, epoch: int, batch_size: int, rows: slice
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """For each batch of an epoch: these rows' augmented images, and the ids of all its rows."""
        count = len(self.pixels)
        # Whole batches only. The order changes with the epoch, so no image is left out for good.
        order = np.random.default_rng([settings.seed, epoch]).permutation(count)[: count - count % batch_size]
        batches = torch.from_numpy(order).view(-1, batch_size)
        key = randomness.epoch_key(settings.seed, "augment", epoch)
        crops = augment.draw_crops(settings.augment, self.aspects, key).to(self.device, self.dtype)
        for ids, ids_beside_pixels in zip(batches.to(self.device), batches.to(self.pixels.device), strict=True):
            yield self._crop(ids_beside_pixels[rows], crops[ids[rows]]), ids

    def plain(self, ids: Tensor) -> Tensor:
        centres = augment.draw_crops(AugmentSettings(crop=False, flip=False), self.aspects[ids.cpu()], key=0)
        return self._crop(ids.to(self.pixels.device), centres.to(self.device, self.dtype))

    def _crop(self, ids: Tensor, crops: Tensor) -> Tensor:
        pixels = self.pixels[ids].to(self.device, non_blocking=True)
        return augment.apply_crops(pixels, crops, self.size).contiguous(memory_format=self.layout)
