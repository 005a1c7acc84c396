"""Finds the epochs that a trial need not compute, because another has computed them with the same bits.

Trials of a search share a seed. Two of them are identical for as long as the same settings are in effect,
and each method says which of its own are, so nothing here knows a method.
"""

import random
from collections import defaultdict
from contextlib import suppress
from functools import cached_property

from raytune_reg.config.schema import Config, parse_config
from raytune_reg.config.space import Space
from raytune_reg.errors import UserError
from raytune_reg.runs.events import EpochDone, EpochsShared
from raytune_reg.runs.history import History, Trial

MOST_FORK_POINTS = 6
_SCOUTS = 200


class Sharing:
    def __init__(self, space: Space, history: History) -> None:
        self.space = space
        self.history = history
        self._configs: dict[int, Config] = {}
        self._followers: dict[int, tuple[int, list[Config]]] = {}
        self._worth: dict[str, int] = defaultdict(int)

    def config(self, trial: Trial) -> Config:
        if trial.number not in self._configs:
            self._configs[trial.number] = parse_config(trial.start.config)
        return self._configs[trial.number]

    def longest_offer(self, trial: Trial) -> EpochsShared | None:
        """The longest run of its next epochs that is on record."""
        config, done = self.config(trial), len(trial.epochs)
        others = (other for other in self.history.trials if len(other.epochs) > done and not other.failed)
        last, source = max(((self._common_epochs(config, other), other.number) for other in others), default=(0, 0))
        if last <= done:
            return None
        scalars = config.method_scalars()
        return EpochsShared(trial=trial.number, source=source, first=done + 1, last=last, scalars=scalars)

    def is_about_to_repeat(self, trial: Trial, runner: Trial) -> bool:
        """Whether the epoch that the runner is computing is likely to be this trial's next one too."""
        config, done = self.config(trial), len(runner.epochs)
        if done != len(trial.epochs) or not _start_alike(config, self.config(runner)):
            return False
        latest = runner.epochs[-1].metrics if done else {}
        alike_so_far = self._common_epochs(config, runner) == done
        return alike_so_far and _act_alike(config, self.config(runner), done + 1, latest)

    def weigh_fork_point(self, trial: Trial, epoch: EpochDone) -> None:
        """Random configs follow each trial. Those that leave it at this epoch would start from the one before."""
        config = self.config(trial)
        if trial.number not in self._followers:
            self._followers[trial.number] = 0, [scout for scout in self._scouts if _start_alike(scout, config)]
        done, staying = self._followers[trial.number]
        for each in [*trial.epochs[done : epoch.epoch - 1], epoch]:
            before, staying = staying, [s for s in staying if _act_alike(s, config, each.epoch, each.metrics)]
        self._followers[trial.number] = epoch.epoch, staying
        if saved_epochs := (len(before) - len(staying)) * (epoch.epoch - 1):
            self._worth[trial.epochs[epoch.epoch - 2].checkpoint] += saved_epochs

    def fork_points(self) -> list[str]:
        """The checkpoints that would save trials to come the most epochs."""
        return sorted(self._worth, key=self._worth.__getitem__, reverse=True)[:MOST_FORK_POINTS]

    @cached_property
    def _scouts(self) -> list[Config]:
        chance, scouts = random.Random(0), []
        for _ in range(_SCOUTS):
            with suppress(UserError):
                scouts.append(self.space.draw(lambda dimension: dimension.at(chance.random())).config())
        return scouts

    def _common_epochs(self, config: Config, other: Trial) -> int:
        theirs = self.config(other)
        if not _start_alike(config, theirs):
            return 0
        differing = (e.epoch for e in other.epochs if not _act_alike(config, theirs, e.epoch, e.metrics))
        return next(differing, len(other.epochs) + 1) - 1


def _start_alike(one: Config, other: Config) -> bool:
    return one.train == other.train and one.model == other.model and one.methods.keys() == other.methods.keys()


def _act_alike(one: Config, other: Config, epoch: int, metrics: dict[str, float]) -> bool:
    for name, settings in one.methods.items():
        own = {key.removeprefix(f"{name}/"): value for key, value in metrics.items() if key.startswith(f"{name}/")}
        if settings.in_effect(epoch, own) != other.methods[name].in_effect(epoch, own):
            return False
    return True
