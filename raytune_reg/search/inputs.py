"""The models and decoded images of a run, each made once and shared by the trials that need it."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from raytune_reg.config.schema import Config
from raytune_reg.config.space import Space
from raytune_reg.data import decoding
from raytune_reg.data.decoding import Pixels, View
from raytune_reg.data.demo import demo_folder
from raytune_reg.data.samples import load_samples
from raytune_reg.errors import UserError
from raytune_reg.models.classifier import Classifier
from raytune_reg.models.loading import create_classifier
from raytune_reg.settings import ModelSettings
from raytune_reg.training.noise import inject_noise
from raytune_reg.training.trainer import Images

TEST_BYTES = 2 * 10**9
_MOST_KEPT = 8


class Inputs:
    def __init__(self, config: Config, test_bytes: int = TEST_BYTES) -> None:
        """A test split larger than `test_bytes` is only checked now, and decoded again for the winner."""
        self.test_bytes = test_bytes
        data, self.seed = config.data, config.train.seed
        clean = load_samples(Path(data.path) if data.path else demo_folder(), data, self.seed)
        self.samples = inject_noise(clean, data.noise, self.seed)
        # Bounded, because a range on a model key gives each trial a model or an image size of its own.
        self._model = lru_cache(_MOST_KEPT)(self._create_model)
        self._decoded = lru_cache(_MOST_KEPT)(self._decode)

    def prepare(self, space: Space) -> None:
        """Loads all that the space can ask for, so that a bad model or image shows before any trial."""
        if space.trials > 1 and not self.samples.count("val"):
            raise UserError("data.val_fraction: a search needs a val split to compare its trials on.")
        workers = space.default.search.workers_per_trial
        for config in space.corners():
            if (batch := min(config.train.batch_size, self.samples.count("train"))) < workers:
                raise UserError(f"train.batch_size: a batch of {batch} cannot be split among {workers} workers.")
            if config.train.patience and not self.samples.count("val"):
                raise UserError("train.patience: early stopping needs a val split. Set it to null.")
            self.images(config)

    def model(self, config: Config) -> Classifier:
        """The starting point of training. Copy it before changing it."""
        return self._model(config.model.model_dump_json())

    def images(self, config: Config) -> Images:
        return self._decoded(self._view(config))[0]

    def test_pixels(self, config: Config) -> Iterable[Pixels]:
        """In chunks. They never leave the driver."""
        view = self._view(config)
        return self._decoded(view)[1] or (chunk.pixels for chunk in self._test_chunks(view))

    def _create_model(self, settings: str) -> Classifier:
        return create_classifier(ModelSettings.model_validate_json(settings), self.samples.classes, self.seed)

    def _view(self, config: Config) -> View:
        model = self.model(config)
        return View(model.image_size, model.interpolation)

    def _decode(self, view: View) -> tuple[Images, list[Pixels]]:
        samples = self.samples
        train = decoding.decode_for_training(samples.files("train"), view)
        val = decoding.decode_views(samples.files("val"), view)
        errors, test = train.errors | val.errors, []
        keep = samples.count("test") * 3 * view.size**2 <= self.test_bytes
        for chunk in self._test_chunks(view):
            errors |= chunk.errors
            if keep:
                test.append(chunk.pixels)
        decoding.refuse_unreadable(errors)
        return Images(train, samples.labels("train"), val.pixels, samples.labels("val")), test

    def _test_chunks(self, view: View) -> Iterator[decoding.Decoded]:
        return decoding.decode_in_chunks(self.samples.files("test"), view)
