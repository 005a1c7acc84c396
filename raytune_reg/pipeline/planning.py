"""Fills in what a space with `search.plan` leaves open, so that the run fits the data, the machine and the budget."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from raytune_reg.config.loading import is_set, load_space, value_in, with_defaults
from raytune_reg.config.schema import Config
from raytune_reg.config.space import Space
from raytune_reg.data.images import decoding
from raytune_reg.data.images.decoding import Pixels
from raytune_reg.data.label_sets import strata
from raytune_reg.errors import UserError
from raytune_reg.pipeline import finishing, probing, timing
from raytune_reg.pipeline.inputs import TRAIN, TRAIN_AND_VAL, Inputs
from raytune_reg.settings import PlanSettings, modest_concurrency

_PLANNED_KEYS = (
    *("model.name", "model.image_size", "train.augment.flip", "train.augment.rotate"),
    *("train.epochs", "search.trials", "search.time_budget", "methods.linear_probe"),
)

_DEFAULT_BUDGET = 600.0
_TRAINING_COST = 4.0
"""Of an image, in passes without gradients."""
_FEWEST_EPOCHS = 3
_FEWEST_STEPS = 200
_MOST_FOR_PROBE = 0.8
"""Of the time that is left before the models are compared."""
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
    before = Space(earlier).default
    kept |= {} if before.needs_probe else _without_probe(space)
    kept |= _head_alone(space) if before.trains_head_only else {}
    return load_space(space.tree, {**kept, "search.plan": None})


def _without_probe(space: Space) -> dict[str, Any]:
    methods = space.default.methods
    return {"search.finish": None} | {f"methods.{name}": None for name in methods if methods[name].needs_probe}


def _head_alone(space: Space) -> dict[str, Any]:
    """Pins what would make a trial run the backbone again."""
    unfit = {f"methods.{name}": None for c in space.corners() for name in c.methods if c.methods[name].needs_backbone}
    return unfit | {"train.frozen_stages": 0, "train.augment.crop_scale": space.default.train.augment.crop_scale}


class _Planner:
    def __init__(self, space: Space, inputs: Inputs, started: float, note: Callable[[str], None]) -> None:
        self.space, self.inputs, self.started, self.note = space, inputs, started, note
        self.settings = space.default.search.plan or PlanSettings()
        self.train, self.val, self.test = map(inputs.samples.count, ("train", "val", "test"))
        self.budget = space.default.search.time_budget
        pinned = {key: is_set(space.tree, key) for key in ("train.epochs", "search.trials")}
        usual = math.ceil(_FEWEST_STEPS / max(1, self.train // space.default.train.batch_size))
        usual = min(max(self.settings.epochs, usual), 4 * self.settings.epochs)
        self.epochs = space.default.train.epochs if pinned["train.epochs"] else usual
        self.least_trials = space.trials if pinned["search.trials"] else 1
        # A user who asks for so many trials or epochs, and names no budget, gets them all.
        self.is_hurried = bool(self.budget) or not any(pinned.values())

    def plan(self) -> Space:
        option = self._choose_model()
        model = self.inputs.model(option.config)
        self._fill({"model.name": option.config.model.name, "model.image_size": model.image_size})
        self.note(f"Backbone: {option.config.model.name} at {model.image_size} px")
        if self._cost(option, 0) > self._seconds_left():
            self.note("The time budget is too short to probe every image, so this run has no probe and no finish.")
            self.space = load_space(self.space.tree, _without_probe(self.space))
        elif self.space.default.needs_probe and self._cost(option, _FEWEST_EPOCHS) > self._seconds_left():
            self._fill({"methods.linear_probe": True, "train.augment.flip": False})
        else:
            self._find_symmetries(option)
        if self.space.default.trains_head_only:
            self.space = load_space(self.space.tree, _head_alone(self.space))
        self._share_out_time(option.per_image)
        self._fill({"search.time_budget": self.budget} if self.is_hurried else {})
        config = self.space.default
        trials = f"{self.space.trials} trial{'s' * (self.space.trials > 1)} of {config.train.epochs} epochs"
        trials += " of the head alone" * config.trains_head_only
        within = f", within {timedelta(seconds=round(budget))}" if (budget := config.search.time_budget) else ""
        self.note(f"Plan: {trials}{within}")
        return load_space(self.space.tree, {"search.plan": None})

    def _fill(self, values: dict[str, Any]) -> None:
        self.space = with_defaults(self.space, values)

    def _seconds_left(self) -> float:
        return self.started + (self.budget or 0.0) - time.time()

    def _cost(self, option: _Option, epochs: int) -> float:
        passes = (self.train + self.val) * (1 + (1 + _TRAINING_COST * epochs) * bool(epochs))
        closing = timing.seconds_to_close(self.inputs, option.config, option.per_image)
        return 1.1 * option.per_image * passes + 2 * timing.seconds_to_fit_probe(self.inputs) + closing

    def _choose_model(self) -> _Option:
        """Of each model, the largest size that can be fine-tuned and the largest that can be probed compete."""
        tree, model = self.space.tree, self.space.default.model
        names = [model.name] if is_set(tree, "model.name") else self.settings.models
        sizes = [model.image_size] if is_set(tree, "model.image_size") else sorted(self.settings.image_sizes)
        timed, errors = [], []
        for name in names:
            try:
                timed.append(self._time_sizes(name, sizes))
            except UserError as error:
                errors.append(error)
        if not timed:
            raise errors[0]
        for problem in errors:
            self.note(f"Passing over a model. {problem}")
        rivals: list[_Option] = []
        for options in timed:
            probed = [option for option in options if self._cost(option, 0) < _MOST_FOR_PROBE * self._seconds_left()]
            tuned = [o for o in probed if self._cost(o, self.epochs * self.least_trials) < self._seconds_left()]
            rivals += tuned[-1:] + probed[len(tuned) :][-1:]
        if len(rivals) < 2:
            return min(rivals or [options[0] for options in timed], key=lambda option: option.per_image)
        affordable = 0.1 * self._seconds_left() / sum(option.per_image for option in rivals)
        rows = self._sample(int(np.clip(affordable, 60, _SAMPLE_IMAGES)))
        labels = self.inputs.labels(TRAIN)[rows]
        targets = labels if labels.ndim > 1 else F.one_hot(labels.unique(return_inverse=True)[1])

        def misfit(option: _Option) -> float:
            seen = self.inputs.embedder(option.config).of_inputs(self._pixels(option.config, rows))
            gain = _GAIN_FROM_FINE_TUNING if self._cost(option, _FEWEST_EPOCHS) < self._seconds_left() else 1
            return gain * probing.fit_kernel(seen, targets.float())[0]

        return min(rivals, key=misfit)

    def _time_sizes(self, name: str, sizes: list[Any]) -> list[_Option]:
        """Up to the first that is too slow even to probe."""
        options: list[_Option] = []
        for size in sizes:
            config = load_space(self.space.tree, {"model.name": name, "model.image_size": size}).default
            try:
                options.append(_Option(config, timing.seconds_to_score(self.inputs, config)))
            except UserError as error:
                # Weights that cannot be fetched would fail as slowly at the next size.
                if not options and (size == sizes[-1] or isinstance(error.__context__, OSError)):
                    raise
                continue
            needed = 2 * self._cost(options[0], self.epochs * self.least_trials)
            self.budget = self.budget or round(max(_DEFAULT_BUDGET, needed))
            if self._cost(options[-1], 0) > self._seconds_left():
                break
        return options

    def _find_symmetries(self, option: _Option) -> None:
        """An augmentation is safe if a probe cannot tell images that went through it from others."""
        config = self.space.default
        embedder = self.inputs.embedder(config)
        affordable = 0.02 * self._seconds_left() / option.per_image
        pixels = self._pixels(config, self._sample(int(np.clip(affordable, 100, _SAMPLE_IMAGES * 0.6))))
        plain, others = embedder.of_inputs(pixels[::2]).features, pixels[1::2]
        mirrors, turns = (
            bool(len(others)) and not probing.tells_apart(plain, embedder.of_inputs(changed.copy()).features)
            for changed in (others[:, :, ::-1], np.rot90(others, axes=(1, 2)))
        )
        self._fill({"train.augment.flip": mirrors, "train.augment.rotate": turns})

    def _share_out_time(self, per_image: float) -> None:
        config = self.space.default
        refits = bool(config.search.finish and config.search.finish.use_val and self.val)
        if refits and not config.trains_head_only:
            self.inputs.as_trained(config, TRAIN_AND_VAL)  # now, so that its time is known
        scoring = 0.0 if config.trains_head_only else per_image * self.val
        epoch = 1.05 * timing.seconds_to_train(self.inputs, config) * self.train + 1.3 * scoring
        epoch += 0.02 if config.trains_head_only else 0.2  # the checkpoint
        left = self._seconds_left() - timing.seconds_to_close(self.inputs, config, per_image) - 2 * scoring
        left -= timing.seconds_to_fit_probe(self.inputs) * config.needs_probe
        finish = finishing.REFIT_SHARE * (1 + self.val / self.train) * refits
        start_up = 0.0 if config.trains_head_only else timing.RAY_SECONDS + 4 * scoring
        each_start = timing.RAY_SECONDS * (config.search.workers_per_trial > 1)
        trials = min(int((left - start_up) / (epoch * self.epochs + each_start) - finish), config.search.trials)
        # A last round that is not full takes as long as one that is.
        trials -= trials % min(modest_concurrency(trials), torch.get_num_threads())
        self._fill({"search.trials": trials if trials > 1 and self.val else 1})
        left -= start_up * (self.space.trials > 1) + each_start * (self.space.trials + refits)
        fitting = int(np.clip(left / epoch / (self.space.trials + finish), 1, self.epochs))
        self._fill({"train.epochs": fitting if self.is_hurried else self.epochs})

    def _sample(self, count: int) -> np.ndarray[Any, Any]:
        """Training images of few enough classes for each to have several."""
        labels, rng = strata(self.inputs.samples.labels("train")), np.random.default_rng(self.inputs.seed)
        rows, sizes = rng.permutation(len(labels)), np.bincount(labels)
        by_size = np.argsort(-sizes, kind="stable")
        enough = max(_SAMPLE_CLASSES, int(np.searchsorted(sizes[by_size].cumsum(), count)) + 1)
        return rows[np.isin(labels[rows], by_size[:enough])][:count]

    def _pixels(self, config: Config, rows: np.ndarray[Any, Any]) -> Pixels:
        model, files = self.inputs.model(config), self.inputs.samples.files("train")
        return decoding.decode_few([files[row] for row in rows], decoding.View(model.image_size, model.interpolation))
