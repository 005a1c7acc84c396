"""Fills in what a space with `search.plan` leaves open, so that the run fits the data, the machine and the budget."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from raytune_reg.config.loading import is_set, load_space, value_in
from raytune_reg.config.schema import Config
from raytune_reg.config.space import Space
from raytune_reg.data import decoding
from raytune_reg.data.decoding import Pixels
from raytune_reg.errors import UserError
from raytune_reg.search import finishing, timing
from raytune_reg.search.inputs import Inputs
from raytune_reg.settings import PlanSettings, modest_concurrency
from raytune_reg.training import probing

_PLANNED_KEYS = (
    *("model.name", "model.image_size", "train.augment.flip", "train.augment.rotate"),
    *("train.epochs", "search.trials", "search.time_budget", "methods.linear_probe"),
)

_DEFAULT_BUDGET = 600.0
_TRAINING_COST = 4.0
"""Of an image, in passes without gradients."""
_FEWEST_EPOCHS = 3
_FEWEST_STEPS = 200
_RAY_SECONDS = 20.0
_SAMPLE_IMAGES, _SAMPLE_CLASSES = 400, 20
_GAIN_FROM_FINE_TUNING = 0.97
"""As a factor on the probe's error."""


@dataclass(frozen=True)
class _Option:
    config: Config
    per_image: float


def plan_space(
    space: Space, earlier: dict[str, Any], inputs: Inputs, started: float, note: Callable[[str], None]
) -> Space:
    """A key that the file or a flag sets is never planned. A run that resumes keeps the plan in its `earlier` space."""
    if not space.default.search.plan:
        return space
    if not earlier:
        return _Planner(space, inputs, started, note).plan()
    kept = {
        key: value_in(earlier, key) for key in _PLANNED_KEYS if is_set(earlier, key) and not is_set(space.tree, key)
    }
    if not Space(earlier).default.needs_probe:
        kept |= _without_probe(space.default)
    return load_space(space.tree, {**kept, "search.plan": None})


def _without_probe(config: Config) -> dict[str, Any]:
    return {"search.finish": None} | {f"methods.{name}": None for name, m in config.methods.items() if m.needs_probe}


class _Planner:
    def __init__(self, space: Space, inputs: Inputs, started: float, note: Callable[[str], None]) -> None:
        self.space, self.inputs, self.started, self.note = space, inputs, started, note
        self.settings = space.default.search.plan or PlanSettings()
        self.train, self.val, self.test = map(inputs.samples.count, ("train", "val", "test"))

    def plan(self) -> Space:
        option = self._choose_model()
        model = self.inputs.model(option.config)
        self._fill({"model.name": option.config.model.name, "model.image_size": model.image_size})
        if self._cost(option, 0) > self._seconds_left():
            self.note("The time budget is too short to probe every image, so this run has no probe and no finish.")
            self.space = load_space(self.space.tree, _without_probe(option.config))
        else:
            self._find_symmetries()
        if self.space.default.needs_probe and self._cost(option, _FEWEST_EPOCHS) > self._seconds_left():
            self._fill({"methods.linear_probe": True})
        self._share_out_time(option.per_image)
        config = self.space.default
        trials = f"{self.space.trials} trial{'s' * (self.space.trials > 1)} of {config.train.epochs} epochs"
        trained = " of the head alone" * config.trains_head_only
        self.note(f"Plan: {config.model.name} at {model.image_size} px; {trials}{trained}")
        return load_space(self.space.tree, {"search.plan": None})

    def _fill(self, values: dict[str, Any]) -> None:
        self.space = load_space(self.space.tree, {k: v for k, v in values.items() if not is_set(self.space.tree, k)})

    def _seconds_left(self) -> float:
        return self.started + (self.space.default.search.time_budget or 0.0) - time.time()

    def _cost(self, option: _Option, epochs: int) -> float:
        passes = (self.train + self.val) * (1 + (1 + _TRAINING_COST * epochs) * bool(epochs))
        return 1.15 * option.per_image * passes + timing.seconds_to_close(self.inputs, option.config, option.per_image)

    def _choose_model(self) -> _Option:
        """Of each model, the largest size that can be fine-tuned and the largest that can be probed compete."""
        tree, model = self.space.tree, self.space.default.model
        names = [model.name] if is_set(tree, "model.name") else self.settings.models
        sizes = [model.image_size] if is_set(tree, "model.image_size") else sorted(self.settings.image_sizes)
        rivals: list[_Option] = []
        errors: list[UserError] = []
        for name in names:
            options = self._affordable(name, sizes, errors, at_least_one=not rivals)
            tunable = [option for option in options if self._cost(option, self.settings.epochs) < self._seconds_left()]
            rivals += tunable[-1:] + options[len(tunable) :][-1:]
            if not options and errors and len(names) > 1:
                self.note(f"Passing over {name}. {errors[-1]}")
        if not rivals:
            raise errors[0]
        if len(rivals) == 1:
            return rivals[0]
        affordable = 0.1 * self._seconds_left() / sum(option.per_image for option in rivals)
        rows = self._sample(int(np.clip(affordable, 60, _SAMPLE_IMAGES)))
        targets = F.one_hot(torch.from_numpy(self.inputs.samples.labels("train")[rows]).unique(return_inverse=True)[1])
        misfits = {}
        for index, option in enumerate(rivals):
            seen = self.inputs.embedder(option.config).of_pixels(self._pixels(option.config, rows))
            tuned = self._cost(option, _FEWEST_EPOCHS) < self._seconds_left()
            misfits[index] = probing.fit_kernel(seen, targets.float())[0] * (_GAIN_FROM_FINE_TUNING if tuned else 1)
        return rivals[min(misfits, key=misfits.__getitem__)]

    def _affordable(self, name: str, sizes: list[Any], errors: list[UserError], *, at_least_one: bool) -> list[_Option]:
        options: list[_Option] = []
        for size in sizes:
            try:
                config = load_space(self.space.tree, {"model.name": name, "model.image_size": size}).default
                option = _Option(config, timing.seconds_to_score(self.inputs, config))
            except UserError as error:
                errors.append(error)
                continue
            self._fill(
                {"search.time_budget": round(max(_DEFAULT_BUDGET, 2 * self._cost(option, self.settings.epochs)))}
            )
            if self._cost(option, 0) > 0.85 * self._seconds_left():
                return options or [option] * at_least_one
            options.append(option)
        return options

    def _find_symmetries(self) -> None:
        """An augmentation is safe if a probe cannot tell images that went through it from others."""
        config = self.space.default
        embedder = self.inputs.embedder(config)
        affordable = 0.02 * self._seconds_left() / timing.seconds_to_score(self.inputs, config)
        pixels = self._pixels(config, self._sample(int(np.clip(affordable, 100, _SAMPLE_IMAGES * 0.6))))
        plain, others = embedder.of_pixels(pixels[::2]).features, pixels[1::2]
        mirrors, turns = (
            bool(len(others)) and not probing.tells_apart(plain, embedder.of_pixels(changed.copy()).features)
            for changed in (others[:, :, ::-1], np.rot90(others, axes=(1, 2)))
        )
        self._fill({"train.augment.flip": mirrors, "train.augment.rotate": turns})

    def _share_out_time(self, per_image: float) -> None:
        config = self.space.default
        steps = max(1, self.train // config.train.batch_size)
        wanted = config.train.epochs
        if not is_set(self.space.tree, "train.epochs"):
            wanted = min(max(self.settings.epochs, math.ceil(_FEWEST_STEPS / steps)), 4 * self.settings.epochs)
        scoring = 0.0 if config.trains_head_only else per_image
        epoch = 1.1 * timing.seconds_to_train(self.inputs, config) * self.train + 1.5 * scoring * self.val
        epoch += 0.02 if config.trains_head_only else 0.2  # the checkpoint
        left = self._seconds_left() - timing.seconds_to_close(self.inputs, config, per_image) - 2 * per_image * self.val
        finish = finishing.REFIT_SHARE * (1 + self.val / self.train) * bool(config.search.finish and self.val)
        start_up = 0.0 if config.trains_head_only else _RAY_SECONDS + 4 * scoring * self.val
        trials = min(int((left - start_up) / (epoch * wanted) - finish), config.search.trials)
        # A last round that is not full takes as long as one that is.
        trials -= trials % min(modest_concurrency(trials), torch.get_num_threads())
        self._fill({"search.trials": trials if trials > 1 and self.val else 1})
        left -= start_up * (self.space.trials > 1)
        self._fill({"train.epochs": int(np.clip(left / epoch / (self.space.trials + finish), 1, wanted))})

    def _sample(self, count: int) -> np.ndarray[Any, Any]:
        """Training images of few enough classes for each to have several."""
        labels, rng = self.inputs.samples.labels("train"), np.random.default_rng(self.inputs.seed)
        rows, sizes = rng.permutation(len(labels)), np.bincount(labels)
        by_size = np.argsort(-sizes, kind="stable")
        enough = max(_SAMPLE_CLASSES, int(np.searchsorted(sizes[by_size].cumsum(), count)) + 1)
        return rows[np.isin(labels[rows], by_size[:enough])][:count]

    def _pixels(self, config: Config, rows: np.ndarray[Any, Any]) -> Pixels:
        model, files = self.inputs.model(config), self.inputs.samples.files("train")
        chunks = decoding.decode_in_chunks(
            [files[row] for row in rows], decoding.View(model.image_size, model.interpolation)
        )
        return np.concatenate([chunk.pixels for chunk in chunks])
