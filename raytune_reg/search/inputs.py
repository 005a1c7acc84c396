"""The models, pixels, features and probes of a run, each made once and shared by the trials that need it."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import torch
from cachetools import LRUCache

from raytune_reg.config.schema import Config
from raytune_reg.config.space import Space
from raytune_reg.data.decoding import Decoded, Pixels, Squeezed, View
from raytune_reg.data.samples import load_samples
from raytune_reg.errors import UserError
from raytune_reg.methods.base import Probe
from raytune_reg.models.classifier import Classifier
from raytune_reg.models.head_only import HeadOnly
from raytune_reg.models.label_noise import Beliefs
from raytune_reg.models.loading import create_classifier
from raytune_reg.training import embedding, probing
from raytune_reg.training.batches import TrainingImages
from raytune_reg.training.embedding import Embedder, Embedding
from raytune_reg.training.hardware import pick_device
from raytune_reg.training.noise import inject_noise
from raytune_reg.training.trainer import TrialData

_Made = TypeVar("_Made")

# Bounded, because a range on a model key gives each trial a model or an image size of its own.
_MOST_KEPT = 32
_MOST_VIEWS = 4
_WORK_FOR_VIEWS = 2400 * 64**2 * 12e6
"""In images × pixels × parameters: a few seconds of two cores."""

TRAIN, TRAIN_AND_VAL = ("train",), ("train", "val")


class Inputs:
    def __init__(self, config: Config, earlier: pa.Table | None = None) -> None:
        """`earlier` is the table of the run that is being resumed."""
        self.seed = config.train.seed
        self.device = pick_device("cpu" if config.train.device == "cpu" else "auto")
        """The driver's, which may have no GPU though its workers do."""
        clean = load_samples(config.data, self.seed, earlier)
        clean.refuse_unreadable()
        self.samples = inject_noise(clean, config.data.noise, self.seed)
        self._kept: LRUCache[Any, Any] = LRUCache(_MOST_KEPT)
        self._lock = threading.RLock()

    def prepare(self, space: Space) -> None:
        """Loads what the space can ask for, so that a bad model or image shows before any trial."""
        if space.trials > 1 and not self.samples.count("val"):
            raise UserError("data.val_fraction: a search needs a val split to compare its trials on.")
        workers = space.default.search.workers_per_trial
        for config in space.corners():
            if (batch := min(config.train.batch_size, self.samples.count("train"))) < workers:
                raise UserError(f"train.batch_size: a batch of {batch} cannot be split among {workers} workers.")
            if config.train.patience and not self.samples.count("val"):
                raise UserError("train.patience: early stopping needs a val split. Set it to null.")
            self.model(config)
        self.for_trial(space.default)
        self.pixels(space.default, "test")

    def model(self, config: Config) -> Classifier:
        """The pretrained model. Copy it before changing it."""
        return self._once(config, "model", lambda: create_classifier(config.model, self.samples.classes, self.seed))

    def for_trial(self, config: Config, splits: tuple[str, ...] = TRAIN) -> tuple[Classifier, TrialData]:
        """What a trial starts from, and its data. One that trains on val too has nothing to validate on."""
        head_only = config.trains_head_only and len(self.model(config).head) == 1
        key = (
            splits,
            config.needs_probe and config.train.augment.flip,
            config.needs_probe,
            head_only and config.train.augment,
        )
        return self._once(config, ("trial", key), lambda: self._make_trial(config, splits, head_only))

    def pixels(self, config: Config, split: str) -> Pixels:
        model = self.model(config)
        view = View(model.image_size, model.interpolation)
        return self._once(config, ("pixels", split), lambda: self.samples.decode([split], view).pixels)

    def training_images(self, config: Config, splits: tuple[str, ...] = TRAIN) -> Decoded:
        def decode() -> Decoded:
            # Crops are enlarged, so keep a little more detail than the model takes, where the files have it.
            model, sides = self.model(config), [self.samples.column("train", side) for side in ("width", "height")]
            side = round(min(max(float(np.median(np.maximum(*sides))), model.image_size), 1.25 * model.image_size))
            return self.samples.decode(splits, Squeezed(side, model.interpolation))

        return self._once(config, splits, decode)

    def labels(self, splits: tuple[str, ...]) -> torch.Tensor:
        return torch.from_numpy(np.concatenate([self.samples.labels(split) for split in splits]))

    def beliefs(self, config: Config, splits: tuple[str, ...]) -> Beliefs:
        """About those splits' labels, from those splits alone."""
        mirror = config.needs_probe and config.train.augment.flip and not config.trains_head_only

        def probe() -> Beliefs:
            seen = self._embedding(config, splits)
            seen = embedding.averaged(seen, self._embedding(config, splits, mirrored=True)) if mirror else seen
            return probing.probe_labels(seen, self.labels(splits), len(self.samples.classes))

        return self._once(config, ("beliefs", splits, mirror), probe)

    def embedder(self, config: Config) -> Embedder:
        return self._once(config, "embedder", lambda: Embedder(self.model(config), self.device))

    def _once(self, config: Config, what: object, make: Callable[[], _Made]) -> _Made:
        with self._lock:  # a comparison concludes its runs on another thread
            if (key := (config.model.model_dump_json(), what)) not in self._kept:
                self._kept[key] = make()
            return self._kept[key]

    def _embedding(self, config: Config, splits: tuple[str, ...], *, mirrored: bool = False) -> Embedding:
        def embed(split: str) -> Embedding:
            if split == "train":
                return self.embedder(config).of_training_images(self.training_images(config), mirrored=mirrored)
            return self.embedder(config).of_pixels(self.pixels(config, split), mirrored=mirrored)

        present = filter(self.samples.count, splits)
        return embedding.joined(self._once(config, (s, mirrored), partial(embed, s)) for s in present)

    def _make_trial(self, config: Config, splits: tuple[str, ...], head_only: bool) -> tuple[Classifier, TrialData]:
        model, held_out = self.model(config), self.samples.count("val") * ("val" not in splits)
        labels, val_labels = self.labels(splits).numpy(), self.samples.labels("val")[:held_out]
        if head_only:
            views = self._feature_views(config, splits)
            val = self._embedding(config, ("val",)).features.numpy() if held_out else views[0, :0]
            model, data = HeadOnly(model), TrialData(views, labels, val, val_labels)
        else:
            data = TrialData(
                self.training_images(config, splits), labels, self.pixels(config, "val")[:held_out], val_labels
            )
        if not config.needs_probe:
            return model, data
        posterior, scale = self.beliefs(config, splits).posterior, 1.0
        model = probing.with_fitted_head(model, self._embedding(config, splits).features, posterior)
        if isinstance(data.train, Decoded):
            ids = torch.linspace(0, len(labels) - 1, 16).long()
            images = TrainingImages(data.train, model.image_size, torch.device(self.device)).plain(ids)
            scale = probing.lr_scale(model, images, posterior[ids])
        return model, replace(data, probe=Probe(posterior.numpy(), scale))

    def _feature_views(self, config: Config, splits: tuple[str, ...]) -> np.ndarray[Any, Any]:
        """The plain view, and as many augmented ones as are cheap."""
        model, plain, augment = self.model(config), self._embedding(config, splits).features, config.train.augment
        work = len(plain) * model.image_size**2 * sum(weight.numel() for weight in model.parameters())
        extra = range(1, min(_MOST_VIEWS, 1 + int(_WORK_FOR_VIEWS / work)) if augment.does_anything else 1)
        embed = self.embedder(config).of_training_images
        return np.stack(
            [plain, *(embed(self.training_images(config, splits), augment, view).features for view in extra)]
        )
