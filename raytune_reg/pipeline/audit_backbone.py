"""Chooses the backbone of an audit: the strongest that embeds the images within the time budget."""

from collections.abc import Callable
from pathlib import Path

from raytune_reg.config.loading import is_set, load_space
from raytune_reg.config.schema import Config
from raytune_reg.config.space import Space
from raytune_reg.data import cache
from raytune_reg.errors import UserError
from raytune_reg.pipeline.budget import Budget

_BACKBONES = {"vit_small_patch14_dinov2.lvd142m": (224, 168, 112), "resnet18.tv_in1k": (112, 64)}
"""The image sizes of each model, with the strongest model and size first."""
_SIZES_OF_OTHER_MODELS = 224, 168, 112, 64
_CLOSING_SECONDS = 2.0
"""The time it takes to write the files and exit Python."""


def choose_backbone(space: Space, budget: Budget, note: Callable[[str], None]) -> Config:
    """Return the space's config with a model and an image size.

    The choice is kept in the cache. Timings vary, so a repeat could otherwise choose differently and embed again.
    """
    inputs, options = budget.inputs, _options(space)
    if len(options) == 1 or inputs.samples.is_text:
        return options[0]
    problems: dict[str, UserError] = {}

    def choose(folder: Path) -> None:
        (folder / "choice").write_text(str(_first_that_fits(options, budget, problems, note)))

    images, device = sorted(inputs.samples.table["digest"].to_pylist()), (inputs.device, space.default.train.precision)
    folder = cache.entry("audit-backbone", (images, [each.model for each in options], device, budget.limit), choose)
    chosen = options[int((folder / "choice").read_text())]
    if passed_over := [error for name, error in problems.items() if name != chosen.model.name]:
        cache.invalidate(folder)  # the weights may be there next time
        note(f"Passing over a model. {passed_over[0]}")
    return chosen


def _options(space: Space) -> list[Config]:
    """List the configs that the user's flags leave open, strongest first."""
    model = space.default.model
    sizes_of = {model.name: _SIZES_OF_OTHER_MODELS} if is_set(space.tree, "model.name") else _BACKBONES
    # An earlier run's model keeps the size that it was trained at.
    is_sized = is_set(space.tree, "model.image_size") or model.name.startswith("local-dir:")
    return [
        load_space(space.tree, {"model.name": name, "model.image_size": size}).default
        for name, sizes in sizes_of.items()
        for size in ([model.image_size] if is_sized else sizes)
    ]


def _first_that_fits(
    options: list[Config], budget: Budget, problems: dict[str, UserError], note: Callable[[str], None]
) -> int:
    """Return the position of the first option that fits, or else the quickest. Record why a model does not load."""
    seconds, unreachable = dict[int, float](), set[str]()
    for position, config in enumerate(options):
        if config.model.name in unreachable:
            continue
        try:
            seconds[position] = budget.seconds_to_embed(config)
        except UserError as error:
            problems[config.model.name] = error
            if isinstance(error.__context__, OSError):  # the download would fail as slowly at the next size
                unreachable.add(config.model.name)
            continue
        if (
            not seconds[position]
            or seconds[position] + budget.seconds_to_fit_probe() + _CLOSING_SECONDS < budget.left()
        ):
            return position
    if not seconds:
        raise next(iter(problems.values()))
    note("No backbone fits the time budget, so this audit takes the quickest one and may run over.")
    return min(seconds, key=seconds.__getitem__)
