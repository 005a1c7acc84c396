"""The models and decoded images of a run, each made once and shared by the trials that need it."""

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
from raytune_reg.training.trainer import Images


class Inputs:
    def __init__(self, space: Space) -> None:
        """Loads all that the space can ask for, so that a bad model or image shows before any trial."""
        data, self.seed = space.default.data, space.default.train.seed
        self.samples = load_samples(Path(data.path) if data.path else demo_folder(), data, self.seed)
        self._models: dict[str, Classifier] = {}
        self._images: dict[View, Images] = {}
        self._test_pixels: dict[View, Pixels] = {}
        workers = space.default.search.workers_per_trial
        for config in space.corners():
            if (batch := min(config.train.batch_size, self.samples.count("train"))) < workers:
                raise UserError(f"train.batch_size: a batch of {batch} cannot be split among {workers} workers.")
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

    def test_pixels(self, config: Config) -> Pixels:
        """These never leave the driver."""
        self.images(config)
        return self._test_pixels[self._view(config)]

    def _view(self, config: Config) -> View:
        model = self.model(config)
        return View(model.image_size, model.interpolation)

    def _decode(self, view: View) -> None:
        samples = self.samples
        files = {split: samples.files(split) for split in ("train", "val", "test")}
        decoded = {
            "train": decoding.decode_for_training(files["train"], view),
            "val": decoding.decode_views(files["val"], view),
            "test": decoding.decode_views(files["test"], view),
        }
        decoding.refuse_unreadable(
            {files[split][i]: cause for split in files for i, cause in sorted(decoded[split].errors.items())}
        )
        self._images[view] = Images(
            decoded["train"], samples.labels("train"), decoded["val"].pixels, samples.labels("val")
        )
        self._test_pixels[view] = decoded["test"].pixels
