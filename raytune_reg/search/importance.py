"""Which searched settings mattered. A setting is judged only by the trials in which it acted.

In a tree most trials repeat the leader's values, so a correlation over all trials would credit the trunk with its
branches' gains. Where trials differ in one setting alone, their difference is used instead. The settings that only
ever changed together share their joint effect by Optuna's PED-ANOVA.
"""

import statistics
import warnings
from collections import Counter
from collections.abc import Collection

import optuna

from raytune_reg.config.space import Space
from raytune_reg.runs.history import Trial
from raytune_reg.search.effects import Observation
from raytune_reg.search.pruning import best_score
from raytune_reg.search.sampler import as_optuna_trial

_FEWEST_TRIALS = 4

Observations = dict[str, list[Observation]]


def importances(space: Space, observations: Observations) -> dict[str, float]:
    """Return each key's share, the largest first."""
    trials = {name: [each.trial for each in seen] for name, seen in observations.items()}
    sizes = {name: size for name in observations if (size := _effect_size(trials[name], [name])) is not None}
    # A value counts once, with the first trial that tried it.
    rest = {
        name: list({each.param: each for each in reversed(seen)}.values()) if sizes else seen
        for name, seen in observations.items()
        if name not in sizes
    }
    together = _effect_size({trial for name in rest for trial in trials[name]}, rest.keys())
    if together is None and rest:
        sizes = _ped_anova_shares(space, observations)
    else:
        sizes |= {name: share * (together or 0) for name, share in _ped_anova_shares(space, rest).items()}
    by_key: Counter[str] = Counter()
    for dimension in (dimension for dimension in space.dimensions if dimension.name in sizes):
        by_key[dimension.key] += sizes[dimension.name]  # type: ignore[assignment]
    return {key: size / by_key.total() for key, size in by_key.most_common()} if by_key.total() else {}


def _effect_size(trials: Collection[Trial], names: Collection[str]) -> float | None:
    """Return the mean gap in score between trials that differ in these dimensions alone. None if there are none."""
    first_alike: dict[frozenset[tuple[str, float]], Trial] = {}
    gaps = []
    for trial in sorted(trials, key=lambda each: each.number):
        others = frozenset(item for item in trial.start.params.items() if item[0] not in names)
        if (first := first_alike.setdefault(others, trial)) is not trial:
            epoch = min(len(first.epochs), len(trial.epochs))
            gaps.append(abs(best_score(trial, epoch) - best_score(first, epoch)))
    return statistics.mean(gaps) if gaps else None


def _ped_anova_shares(space: Space, observations: Observations) -> dict[str, float]:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    found: dict[str, float] = {}
    for name, seen in observations.items():
        if len(seen) < _FEWEST_TRIALS or len({each.lead for each in seen}) < 2:
            continue
        study = optuna.create_study(direction="maximize")
        study.add_trials(as_optuna_trial(space, {name: each.param}, value=each.lead) for each in seen)
        with warnings.catch_warnings(action="ignore"):
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
            found |= optuna.importance.get_param_importances(study, evaluator=evaluator, normalize=False)
    total = sum(found.values())
    return {name: float(size / total) for name, size in found.items()} if total else {}
