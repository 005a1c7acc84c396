"""Asynchronous successive halving (ASHA), judged from the journal so that a resume loses no rung.

Trials share a seed, so they are identical until a setting that differs takes effect. Such twins count as
one rival, and a trial goes on for as long as a twin of its does.
"""

import numpy as np

from raytune_reg.results.history import Trial
from raytune_reg.settings import SearchSettings


def rungs(settings: SearchSettings, epochs: int) -> list[int]:
    """The epochs after which trials are compared."""
    rung, found = settings.grace_epochs or max(1, round(epochs / 15)), []
    while settings.prune and rung < epochs:
        found.append(rung)
        rung *= settings.reduction
    return found


def should_prune(trial: Trial, trials: list[Trial], settings: SearchSettings) -> bool:
    epoch = len(trial.epochs)
    # The default config runs to its end: it is what the search has to beat.
    if trial.number == 0 or epoch not in rungs(settings, trial.planned_epochs):
        return False
    rivals = [other for other in trials if other is not trial and len(other.epochs) >= epoch and not other.failed]
    path = _path(trial, epoch)
    if any(_path(rival, epoch) == path and (len(rival.epochs) > epoch or not rival.end) for rival in rivals):
        return False
    scores = {_path(other, epoch): _score(other, epoch) for other in [*rivals, trial]}
    return bool(_score(trial, epoch) < np.quantile(list(scores.values()), 1 - 1 / settings.reduction))


def out_of_patience(trial: Trial) -> bool:
    patience, epoch = trial.start.config["train"].get("patience"), len(trial.epochs)
    return bool(patience and epoch > patience and _score(trial, epoch) == _score(trial, epoch - patience))


def expected_epochs(settings: SearchSettings, epochs: int, done: int) -> float:
    """How many more epochs a trial is likely to run."""
    expected, survival = 0.0, 1.0
    for rung in [*rungs(settings, epochs), epochs]:
        if rung > done:
            expected += survival * (rung - done)
            done, survival = rung, survival / settings.reduction
    return expected


def _path(trial: Trial, epoch: int) -> tuple[float, float | None]:
    """Equal only for trials that have trained alike so far: a loss has some fifteen digits."""
    result = trial.epochs[epoch - 1]
    return result.metrics["loss/labels"], result.val_accuracy


def _score(trial: Trial, epoch: int) -> float:
    return max(result.val_accuracy or 0.0 for result in trial.epochs[:epoch])
