"""From a search's trials to one model: the best epoch, or with `search.finish` a careful choice, a soup and a refit."""

import copy
import math
import statistics
import tempfile
import time
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from raytune_reg.config.schema import Config
from raytune_reg.config.space import Space
from raytune_reg.execution.executor import run_trials
from raytune_reg.models.classifier import Classifier
from raytune_reg.pipeline.inputs import TRAIN_AND_VAL
from raytune_reg.pipeline.timing import RAY_SECONDS
from raytune_reg.runs import checkpoints, run_folder
from raytune_reg.runs.history import Trial
from raytune_reg.runs.store import Store
from raytune_reg.search.coordinator import Coordinator
from raytune_reg.search.job import INTERRUPTED
from raytune_reg.tasks import val_scores, val_statistics
from raytune_reg.tasks.val_scores import Scores
from raytune_reg.training import forward
from raytune_reg.training.trainer import MARGINS

REFIT_SHARE = 0.5
"""Of the winner's epochs."""
_REFIT_LR = 0.5
_MOST_LAG = 0.5
"""How far a soup may trail, in standard errors. An average is the safer bet, so it need not lead."""
_HARMLESS_LAG = 0.003

Weights = dict[str, Tensor]


@dataclass
class Winner:
    trial: Trial
    config: Config
    weights: Weights
    """Of what trained: the whole model, or its head."""
    val_logits: Tensor
    val_scores: Scores
    """Both from before any training on val."""
    train_margins: Tensor
    soup: list[int]
    """The trials that are averaged. Empty if the probe's head beat them all."""
    rivals: list[Scores] = field(default_factory=list)
    """Candidates that are not in the journal."""
    refit_epochs: int = 0
    saw_val: bool = False


class _Judge:
    """Scores weights on val."""

    def __init__(self, search: Coordinator, config: Config) -> None:
        self.start, self.data = search.inputs.for_trial(config)
        self.metric = config.train.metric
        self.model = copy.deepcopy(self.start).to(search.inputs.device)

    def __call__(self, weights: Weights) -> tuple[Tensor, Scores]:
        self.model.net.load_state_dict(weights, strict=False)
        logits = forward.compute_outputs(self.model, self.data.val).logits.cpu()
        return logits, val_scores.validation(logits, torch.tensor(self.data.val_labels), self.metric).scores


def pick_winner(search: Coordinator) -> Winner:
    history, finish = search.history, search.settings.finish
    leaders = [trial for trial in history.ranking() if search.run.has_weights_of(trial)]
    if not (finish and all(map(len, map(_scores, leaders)))):
        return _as_winner(search, leaders[0])
    leaders.sort(key=lambda trial: (trial.number > 0, -_scores(trial).mean()))
    winner = _as_winner(search, leaders[val_statistics.choose(list(map(_scores, leaders)))])
    judge = _Judge(search, winner.config)
    for trial in (trial for trial in leaders if trial is not winner.trial):
        if len(winner.soup) < finish.soup and _can_be_averaged(search.sharing.config(trial), winner.config):
            _try_in_soup(winner, trial.number, _load(search, trial)[0], judge)
    if winner.config.needs_probe:
        probe = judge.start.net.state_dict()
        logits, probe_scores = judge(probe)
        winner.rivals.append(probe_scores)
        if val_statistics.choose([winner.val_scores, probe_scores]):
            winner.weights, winner.val_logits, winner.val_scores, winner.soup = probe, logits, probe_scores, []
    return winner


def refit_with_val(search: Coordinator, winner: Winner, deadline: float | None, address: str | None) -> None:
    """Trains the winner on, with the val images too, for as many epochs as there is time for."""
    inputs, config, usual = search.inputs, winner.config, search.space.default
    if not winner.soup:
        winner.weights, winner.saw_val = inputs.for_trial(config, TRAIN_AND_VAL)[0].net.state_dict(), True
    if (
        not winner.soup
        or not winner.trial.best
        or winner.trial.best.partial
        or _epochs_that_fit(search, winner, deadline, address) < 1
    ):
        return
    start, data = inputs.for_trial(config, TRAIN_AND_VAL)
    start, epochs = copy.deepcopy(start), max(1, _epochs_that_fit(search, winner, deadline, address))
    start.net.load_state_dict(winner.weights, strict=False)
    tree = config.training_tree() | {"search": usual.search.model_dump(mode="json", exclude={"stages", "starts"})}
    tree["train"] |= {"epochs": epochs, "lr": _REFIT_LR * config.train.lr, "schedule": "one_cycle"}
    tree["data"]["noise"]["rate"] = 0  # it is in the labels already, and nothing reports on a refit's relabelling
    tree["train"] |= {"patience": None, "device": usual.train.device}
    with tempfile.TemporaryDirectory() as scratch:
        folder = run_folder.open_run(Store(scratch), space := Space(tree), inputs.samples, time.time())
        run_trials(refit := Coordinator(space, inputs, folder, deadline, lambda _: (start, data)), address)
        # Cut short at a high learning rate, it could be worse than where it began.
        if (trials := refit.history.ranking()) and len(trials[0].epochs) == epochs:
            winner.weights, winner.refit_epochs, winner.saw_val = _load(refit, trials[0])[0], epochs, True
        if refit.history.halted == INTERRUPTED:
            search.halt(INTERRUPTED)


def _epochs_that_fit(search: Coordinator, winner: Winner, deadline: float | None, address: str | None) -> int:
    wanted, samples = math.ceil(REFIT_SHARE * winner.config.train.epochs), search.inputs.samples
    if not deadline:
        return wanted
    on_ray = bool(address) or search.settings.workers_per_trial > 1
    pace = statistics.mean(epoch.seconds for epoch in winner.trial.epochs if not epoch.shared)
    if not on_ray and search.inputs.device == "cpu":  # here it gets the cores that the trials shared
        pace *= min(1.0, 1.15 / search.history.trials_at_a_time())
    pace *= 1 + samples.count("val") / samples.count("train")
    return min(wanted, int((deadline - time.time() - RAY_SECONDS * on_ray) / pace))


def whole_model(search: Coordinator, winner: Winner) -> Classifier:
    model = copy.deepcopy(search.inputs.model(winner.config))
    model.net.load_state_dict(model.net.state_dict() | winner.weights)
    return model


def _as_winner(search: Coordinator, trial: Trial) -> Winner:
    config, (weights, margins) = search.sharing.config(trial), _load(search, trial)
    logits, rescored = _Judge(search, config)(weights)
    val_scores = _scores(trial) if len(_scores(trial)) else rescored
    return Winner(trial, config, weights, logits, val_scores, margins, [trial.number])


def _try_in_soup(winner: Winner, trial: int, weights: Weights, judge: _Judge) -> None:
    share = 1 / (len(winner.soup) + 1)
    mixed = {k: w.lerp(weights[k].to(w), share) if w.is_floating_point() else w for k, w in winner.weights.items()}
    logits, mixed_scores = judge(mixed)
    winner.rivals.append(mixed_scores)
    lag = val_scores.soft(winner.val_scores).mean() - val_scores.soft(mixed_scores).mean()
    if lag < _HARMLESS_LAG or val_statistics.lead(mixed_scores, winner.val_scores) > -_MOST_LAG:
        winner.weights, winner.val_logits, winner.val_scores = mixed, logits, mixed_scores
        winner.soup.append(trial)


def _can_be_averaged(one: Config, other: Config) -> bool:
    return all(getattr(one, name) == getattr(other, name) for name in ("model", "needs_probe", "trains_head_only"))


def _load(search: Coordinator, trial: Trial) -> tuple[Weights, Tensor]:
    assert trial.best
    weights = checkpoints.load(search.run.store, trial.best.checkpoint, "weights")
    return weights, weights.pop(MARGINS, torch.zeros(search.inputs.samples.count("train")))


def _scores(trial: Trial) -> Scores:
    return trial.best.image_scores if trial.best else np.empty(0, np.uint8)
