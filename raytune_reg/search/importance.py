"""Which searched settings mattered, by Optuna's estimate."""

import warnings
from collections import Counter

import optuna

from raytune_reg.config.space import Space
from raytune_reg.search.effects import Observation
from raytune_reg.search.sampler import as_optuna_trial

_FEWEST_TRIALS = 4


def importances(space: Space, observations: dict[str, list[Observation]]) -> dict[str, float]:
    """Return each key's share, the largest first. A key is judged only by the trials in which it acted."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    found: Counter[str] = Counter()
    for dimension in space.dimensions:
        seen = observations.get(dimension.name, [])
        leads = [each.lead for each in seen]
        if len(seen) < _FEWEST_TRIALS or min(leads) == max(leads):
            continue
        study = optuna.create_study(direction="maximize")
        study.add_trials(as_optuna_trial(space, {dimension.name: each.param}, value=each.lead) for each in seen)
        with warnings.catch_warnings(action="ignore"):
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
            shares = optuna.importance.get_param_importances(study, evaluator=evaluator, normalize=False)
        found[dimension.key] += shares[dimension.name]  # type: ignore[assignment]
    return {key: share / found.total() for key, share in found.most_common()} if found.total() else {}
