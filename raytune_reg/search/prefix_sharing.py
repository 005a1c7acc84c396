"""Finds the epochs that a trial need not compute, because another trial has computed them with the same bits.

All trials of a search share a seed, so two of them are identical for as long as the same settings are in effect.
"""

from collections import Counter
from collections.abc import Callable, Iterable

from raytune_reg.config.schema import Config
from raytune_reg.runs.events import EpochDone, EpochsShared
from raytune_reg.runs.history import History, Trial
from raytune_reg.search.onsets import act_alike, common_epochs, start_alike

MOST_FORK_POINTS = 6


class PrefixSharing:
    def __init__(self, history: History, likely_configs: Callable[[Trial], list[Config]]) -> None:
        """`likely_configs` gives a sample of the configs that may later want to start from a trial's epochs."""
        self._history = history
        self._likely_configs = likely_configs
        self._common: Counter[tuple[int, int]] = Counter()
        self._followers: dict[int, tuple[int, list[Config]]] = {}
        self._savings: dict[int, Counter[str]] = {}

    def longest_offer(self, trial: Trial) -> EpochsShared | None:
        """Find the longest run of the trial's next epochs that is on record."""
        done = len(trial.epochs)
        others = (other for other in self._history.trials if len(other.epochs) > done and not other.failed)
        last, source = max(((self._common_epochs(trial, other), other.number) for other in others), default=(0, 0))
        if last <= done:
            return None
        scalars = trial.config.method_scalars()
        return EpochsShared(trial=trial.number, source=source, first=done + 1, last=last, scalars=scalars)

    def is_about_to_repeat(self, trial: Trial, runner: Trial) -> bool:
        """Whether the epoch that the runner is computing is likely to be this trial's next one too."""
        done = len(runner.epochs)
        if done < len(trial.epochs) or not start_alike(trial.config, runner.config):
            return False
        latest = runner.epochs[-1].metrics if done else {}
        alike_so_far = done == len(trial.epochs) == self._common_epochs(trial, runner)
        return alike_so_far and act_alike(trial.config, runner.config, done + 1, latest)

    def note_epoch(self, trial: Trial, epoch: EpochDone) -> None:
        """Count the likely configs that would leave the trial at this epoch, and so start from the one before."""
        if trial.number not in self._followers:
            alike = [config for config in self._likely_configs(trial) if start_alike(config, trial.config)]
            self._followers[trial.number], self._savings[trial.number] = (0, alike), Counter()
        done, followers = self._followers[trial.number]
        for each in [*trial.epochs[done : epoch.epoch - 1], epoch]:
            staying = [config for config in followers if act_alike(config, trial.config, each.epoch, each.metrics)]
            if saved_epochs := (len(followers) - len(staying)) * (each.epoch - 1):
                self._savings[trial.number][trial.epochs[each.epoch - 2].checkpoint] += saved_epochs
            followers = staying
        self._followers[trial.number] = epoch.epoch, followers

    def fork_points(self, trunks: Iterable[Trial]) -> list[str]:
        """Choose those of the trunks' checkpoints that would save later trials the most epochs."""
        savings = sum((self._savings.get(trunk.number, Counter()) for trunk in trunks), Counter[str]())
        return [checkpoint for checkpoint, _ in savings.most_common(MOST_FORK_POINTS)]

    def _common_epochs(self, trial: Trial, other: Trial) -> int:
        pair, curve = (trial.number, other.number), [epoch.metrics for epoch in other.epochs]
        self._common[pair] = common_epochs(trial.config, other.config, curve, self._common[pair])
        return self._common[pair]
