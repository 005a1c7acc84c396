"""When a trial ends. Asynchronous successive halving (ASHA), judged from the journal so that a resume loses no rung.

Trials share a seed, so they are identical until a setting that differs takes effect. Until then a trial shares
the fate of its earlier twins, and they count as one rival. Its rungs are counted from where it leaves them.
"""

import numpy as np

from raytune_reg.runs.events import EpochDone, TrialEnded
from raytune_reg.runs.history import Trial
from raytune_reg.settings import SearchSettings

_LEAST_SOFT_GAIN = 0.005


def verdict(trial: Trial, trials: list[Trial], settings: SearchSettings) -> TrialEnded | None:
    """After its latest epoch. None if it goes on."""
    if len(trial.epochs) == trial.planned_epochs:
        return TrialEnded(trial=trial.number, status="complete")
    if out_of_patience(trial) or has_flattened(trial, settings):
        return TrialEnded(trial=trial.number, status="complete", reason="stopped improving")
    if should_prune(trial, trials, settings):
        return TrialEnded(trial=trial.number, status="pruned", reason="behind its rivals")
    return None


def rungs(settings: SearchSettings, epochs: int, fork: int = 0) -> list[int]:
    """The epochs after which a trial that left its twins after epoch `fork` is compared."""
    own, found = settings.grace_epochs or max(1, round(epochs / 30)), []
    while settings.prune and fork + own < epochs:
        found.append(fork + own)
        own *= 2
    return found


def should_prune(trial: Trial, trials: list[Trial], settings: SearchSettings) -> bool:
    epoch = len(trial.epochs)
    # The default config is what the search has to beat.
    if trial.number == 0 or not epoch:
        return False
    others = [other for other in trials if other.number != trial.number and not other.failed]
    if twins := _earlier_twins(trial, others, epoch):
        return all(len(twin.epochs) == epoch and twin.end and twin.end.status == "pruned" for twin in twins)
    fork = next((shared for shared in range(epoch - 1) if not _earlier_twins(trial, others, shared + 1)), epoch - 1)
    if epoch not in rungs(settings, trial.planned_epochs, fork):
        return False
    scores = {_path(t.epochs[epoch - 1]): _score(t, epoch) for t in [*others, trial] if len(t.epochs) >= epoch}
    return bool(_score(trial, epoch) < np.quantile(list(scores.values()), 1 - 1 / settings.reduction))


def out_of_patience(trial: Trial) -> bool:
    patience, scores = trial.train.patience, [e.score or 0.0 for e in trial.epochs]
    return bool(patience and len(scores) > patience and max(scores) == max(scores[:-patience]))


def has_flattened(trial: Trial, settings: SearchSettings) -> bool:
    """Judged on the soft accuracy, which keeps moving while a small val split's accuracy stands still."""
    patience, epoch = settings.flat_epochs or max(4, round(trial.planned_epochs / 6)), len(trial.epochs)
    if not settings.prune or epoch <= max(patience, settings.grace_epochs or 0):
        return False
    return _score(trial, epoch) < _score(trial, epoch - patience) + _LEAST_SOFT_GAIN


def expected_epochs(settings: SearchSettings, epochs: int, done: int) -> float:
    """How many more epochs a trial is likely to run."""
    expected, survival = 0.0, 1.0
    for rung in [*rungs(settings, epochs), epochs]:
        if rung > done:
            expected += survival * (rung - done)
            done, survival = rung, survival / 2  # those that passed a rung are likelier than most to pass the next
    return expected


def _earlier_twins(trial: Trial, others: list[Trial], epoch: int) -> list[Trial]:
    own = trial.epochs[epoch - 1]
    reached = ((other, other.epochs[epoch - 1]) for other in others if len(other.epochs) >= epoch)
    return [other for other, theirs in reached if _path(theirs) == _path(own) and theirs.time <= own.time]


def _path(epoch: EpochDone) -> tuple[float, float | None]:
    """Equal only for trials that have trained alike so far: a loss has some fifteen digits."""
    return epoch.metrics["loss/labels"], epoch.soft_score


def _score(trial: Trial, epoch: int) -> float:
    return max(result.soft_score or 0.0 for result in trial.epochs[:epoch])
