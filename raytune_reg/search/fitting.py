"""Fits a space to the kind of its data, or says why it cannot: images or texts, one label each or several."""

from typing import Any

from raytune_reg.config.loading import is_set, load_space
from raytune_reg.config.space import Space
from raytune_reg.data.samples import Samples
from raytune_reg.errors import UserError
from raytune_reg.settings import TEXT_MODEL


def fit_to_data(space: Space, samples: Samples) -> Space:
    """A key that the file or a flag sets stays as it is."""
    usual: dict[str, Any] = {}
    if samples.is_text:
        if space.default.search.plan:
            raise UserError("search.plan: chooses among image models, and this data is text. Use --space text.")
        usual["model.name"] = TEXT_MODEL
    if samples.multi_label:
        usual["train.metric"] = "auroc"
    values = {key: value for key, value in usual.items() if not is_set(space.tree, key)}
    if samples.multi_label and space.default.search.plan:  # it offers methods that no one has asked for
        values |= {f"methods.{name}": None for name in _needing_one_class(space) if name not in space.default.methods}
    space = load_space(space.tree, values) if values else space
    if samples.multi_label:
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
