"""When a setting starts to act on training. This asks each method what is in effect, and so names none."""

from collections.abc import Sequence
from typing import Any

from raytune_reg.config.distributions import Params
from raytune_reg.config.schema import Config
from raytune_reg.config.space import Space
from raytune_reg.methods.settings import MethodSettings
from raytune_reg.runs.history import Trial

Metrics = dict[str, float]
Curve = Sequence[Metrics]
"""A trial's metrics for each epoch. A radius, for example, acts only once the weights have moved that far."""


def start_alike(one: Config, other: Config) -> bool:
    """Whether two configs differ only in their methods' settings."""
    return one.methods.keys() == other.methods.keys() and one.train == other.train and one.model == other.model


def act_alike(one: Config, other: Config, epoch: int, metrics: Metrics) -> bool:
    """Whether two configs that have trained alike so far do so in this epoch too."""
    return all(_act_alike(name, one.methods[name], other.methods[name], epoch, metrics) for name in one.methods)


def common_epochs(one: Config, other: Config, curve: Curve, known: int = 0) -> int:
    """Count the first epochs of a curve in which the two configs train alike. The first `known` are not checked."""
    if not start_alike(one, other):
        return 0
    differing = (e for e in range(known + 1, len(curve) + 1) if not act_alike(one, other, e, curve[e - 1]))
    return next(differing, len(curve) + 1) - 1


def onsets(config: Config, curve: Curve) -> dict[str, int | None]:
    """Return, for each of the methods' numeric keys, the first epoch that a slightly larger value would change.

    It is None for a key that acts on no epoch of the curve.
    """
    found: dict[str, int | None] = {}
    for name, settings in config.methods.items():
        for field, value in settings:
            if type(value) in (int, float):
                nudged = settings.model_copy(update={field: _nudged(value)})
                acting = (e for e, metrics in enumerate(curve, 1) if not _act_alike(name, settings, nudged, e, metrics))
                found[f"methods.{name}.{field}"] = next(acting, None)
    return found


def differing_keys(one: Config, other: Config) -> list[str]:
    """List the keys of the first config's methods whose values the other config does not share."""
    return [
        f"methods.{name}.{field}"
        for name, settings in one.methods.items()
        for field, value in settings
        if name not in other.methods or getattr(other.methods[name], field) != value
    ]


def acted_params(space: Space, trial: Trial) -> Params:
    """Return the trial's params without those that never acted, since its score says nothing about them."""
    by_key, params = onsets(trial.config, [epoch.metrics for epoch in trial.epochs]), {}
    for dimension in (dimension for dimension in space.dimensions if dimension.name in trial.start.params):
        below = [onset for key, onset in by_key.items() if f"{key}.".startswith(f"{dimension.key}.")]
        if not below or any(below):
            params[dimension.name] = trial.start.params[dimension.name]
    return params


def late_dimensions(space: Space) -> set[str]:
    """Name the dimensions that cannot change the first epoch."""
    late = set()
    for dimension in space.dimensions:
        first, *others = (space.at({**dimension.conditions, dimension.name: x}).config() for x in dimension.samples())
        if all(common_epochs(first, other, [{}]) for other in others):
            late.add(dimension.name)
    return late


def forecast_curve(trial: Trial | None, default: Trial, epochs: int) -> Curve:
    """Extend a trial's curve to that many epochs with the default trial's, and then with the last metrics known."""
    known = [epoch.metrics for epoch in trial.epochs] if trial else []
    known += [epoch.metrics for epoch in default.epochs[len(known) :]]
    return (known + (known[-1:] or [{}]) * epochs)[:epochs]


def _act_alike(method: str, one: MethodSettings, other: MethodSettings, epoch: int, metrics: Metrics) -> bool:
    if one == other:
        return True
    prefix = f"{method}/"
    own = {tag.removeprefix(prefix): value for tag, value in metrics.items() if tag.startswith(prefix)}
    return one.in_effect(epoch, own) == other.in_effect(epoch, own)


def _nudged(value: Any) -> Any:
    return value + 1 if type(value) is int else value * 1.001 + 1e-12
