"""The models and decoded images of a run, each made once and shared by the trials that need it."""

from collections.abc import Iterable, Iterator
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
from raytune_reg.training.noise import inject_noise
from raytune_reg.training.trainer import Images

TEST_BYTES = 2 * 10**9


class Inputs:
    def __init__(self, config: Config, test_bytes: int = TEST_BYTES) -> None:
        """A test split larger than `test_bytes` is only checked now, and decoded again for the winner."""
        self.test_bytes = test_bytes
        data, self.seed = config.data, config.train.seed
        clean = load_samples(Path(data.path) if data.path else demo_folder(), data, self.seed)
        self.samples = inject_noise(clean, data.noise, self.seed)
        self._models: dict[str, Classifier] = {}
        self._images: dict[View, Images] = {}
        self._test_pixels: dict[View, list[Pixels]] = {}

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
        key = config.model.model_dump_json()
        if key not in self._models:
            self._models[key] = create_classifier(config.model, self.samples.classes, self.seed)
        return self._models[key]

    def images(self, config: Config) -> Images:
        view = self._view(config)
        if view not in self._images:
            self._decode(view)
        return self._images[view]

    def test_pixels(self, config: Config) -> Iterable[Pixels]:
        """In chunks. They never leave the driver."""
        view = self._view(config)
        return self._test_pixels.get(view) or (chunk.pixels for chunk in self._test_chunks(view))

    def _view(self, config: Config) -> View:
        model = self.model(config)
        return View(model.image_size, model.interpolation)

    def _decode(self, view: View) -> None:
        samples = self.samples
        train = decoding.decode_for_training(samples.files("train"), view)
        val = decoding.decode_views(samples.files("val"), view)
        errors = train.errors | val.errors
        keep = samples.count("test") * 3 * view.size**2 <= self.test_bytes
        for chunk in self._test_chunks(view):
            errors |= chunk.errors
            if keep:
                self._test_pixels.setdefault(view, []).append(chunk.pixels)
        decoding.refuse_unreadable(errors)
        self._images[view] = Images(train, samples.labels("train"), val.pixels, samples.labels("val"))

    def _test_chunks(self, view: View) -> Iterator[decoding.Decoded]:
        return decoding.decode_in_chunks(self.samples.files("test"), view)
