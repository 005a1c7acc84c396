"""Adapts a space to the kind of its data, or says why it cannot: images or texts, one label each or several."""

from raytune_reg.config.loading import load_space, with_defaults
from raytune_reg.config.space import Space
from raytune_reg.data.samples import Samples
from raytune_reg.errors import UserError
from raytune_reg.settings import TEXT_MODEL


def adapt_space(space: Space, samples: Samples) -> Space:
    if samples.is_text:
        if space.default.search.plan:
            raise UserError("search.plan: chooses among image models, and this data is text. Use --space text.")
        space = with_defaults(space, {"model.name": TEXT_MODEL})
    if samples.multi_label:
        space = with_defaults(space, {"train.metric": "auroc"})
        if space.default.search.plan:  # the user did not choose this space's optional methods, so drop unfit ones
            offered = (name for name in _needing_one_class(space) if name not in space.default.methods)
            space = load_space(space.tree, {f"methods.{name}": None for name in offered})
        _check_multi_label(space)
    return space


def _needing_one_class(space: Space) -> list[str]:
    return sorted({name for c in space.corners() for name, method in c.methods.items() if method.needs_one_class})


def _check_multi_label(space: Space) -> None:
    cause = "needs one class for each image, and this data has several labels for some."
    if names := _needing_one_class(space):
        off = " ".join(f"--set methods.{name}=null" for name in names)
        raise UserError(f"methods.{names[0]}: {cause} Choose another space, or add: {off}")
    if space.default.train.metric == "balanced_accuracy":
        raise UserError(f"train.metric: balanced_accuracy {cause} Use auroc or macro_f1.")
    if any(config.train.balance_classes for config in space.corners()):
        raise UserError(f"train.balance_classes: {cause}")
