"""Which searched settings mattered, by Optuna's estimate."""

import warnings

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from raytune_reg.config.distributions import Choice, Range
from raytune_reg.config.space import Space
from raytune_reg.runs.history import Trial


def importances(space: Space, trials: list[Trial]) -> dict[str, float]:
    """By config key, the largest first. A pruned trial counts with the score that it had reached."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study, dimensions = optuna.create_study(direction="maximize"), {each.name: each for each in space.dimensions}
    for trial in trials:
        if trial.peak and trial.peak.soft_score is not None and not trial.failed:
            params = trial.start.params
            distributions = {name: _distribution(dimensions[name]) for name in params}
            study.add_trial(
                optuna.create_trial(params=params, distributions=distributions, value=trial.peak.soft_score)
            )
    if len({trial.value for trial in study.trials}) < 2:
        return {}
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
        found = optuna.importance.get_param_importances(study, evaluator=evaluator)
    by_key = dict.fromkeys((dimensions[name].key for name in found), 0.0)
    for name, share in found.items():
        by_key[dimensions[name].key] += float(share)
    return by_key


def _distribution(dimension: Range | Choice) -> BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution(range(len(dimension.options)))
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)
