"""Divides a model's layers into four stages by depth, with timm's own grouping."""

from collections.abc import Container

import torch
from timm.models import group_parameters
from torch import Tensor, nn

from raytune_reg.models.classifier import Classifier
from raytune_reg.settings import STAGES

HEAD = STAGES
"""The stage number of the new head, which follows stages 0 to 3."""
STAGE_NAMES = (*(f"stage{stage + 1}" for stage in range(STAGES)), "head")
"""The name of each stage in metrics and tables, indexed by stage number."""

# For the few families, such as PoolFormer, that have no grouping of their own.
_USUAL_LAYOUT = {"stem": r"^(?:stem|patch_embed|cls_token|pos_embed)", "blocks": r"^\w+\.(\d+)"}


def stage_of_parameters(model: Classifier) -> dict[str, int]:
    """Return each parameter's stage, keyed by name. The stem joins the first stage, and any neck the last."""
    in_head = model.head_parameters()
    head = {name for name, parameter in model.net.named_parameters() if parameter in in_head}
    if not hasattr(model.net, "group_matcher") and not type(model.net).__module__.startswith("timm."):
        return _stages_by_module_order(model.net, head)
    for coarse in True, False:
        matcher = model.net.group_matcher(coarse=coarse) if hasattr(model.net, "group_matcher") else _USUAL_LAYOUT
        groups = list(group_parameters(model.net, matcher).values())
        # timm puts what its patterns do not match, the head included, in a last group.
        blocks = [group for group in groups[1:] if head.isdisjoint(group)]
        if len(blocks) >= STAGES:
            break
    stages = {name: STAGES - 1 for name, _ in model.net.named_parameters()}
    stages |= dict.fromkeys(groups[0], 0)
    for depth, block in enumerate(blocks):
        stages |= dict.fromkeys(block, depth * STAGES // len(blocks))
    return stages | dict.fromkeys(head, HEAD)


def _stages_by_module_order(net: nn.Module, head: set[str]) -> dict[str, int]:
    """Divide a user's class by the order of its modules, at the shallowest level where four of them have weights."""
    names = [name for name, _ in net.named_parameters()]
    matrices = [name for name in names if name not in head and net.get_parameter(name).ndim > 1]
    for level in range(1, max(name.count(".") for name in names) + 1):
        blocks = list(dict.fromkeys(tuple(name.split(".")[:level]) for name in matrices))
        if len(blocks) >= STAGES:
            break
    stages, stage = {}, 0
    for name in names:  # a normalization layer joins the stage of the block before it
        if (block := tuple(name.split(".")[:level])) in blocks:
            stage = blocks.index(block) * STAGES // max(len(blocks), STAGES)
        stages[name] = HEAD if name in head else stage
    return stages


def anchored_weights(model: Classifier) -> list[tuple[Tensor, Tensor, int]]:
    """Return each weight matrix with its anchor and stage. The anchor is its current value, or zero for the head."""
    stages = stage_of_parameters(model)
    return [
        (weight, torch.zeros_like(weight) if stages[name] == HEAD else weight.detach().clone(), stages[name])
        for name, weight in model.net.named_parameters()
        if weight.ndim > 1
    ]


def train_only(model: Classifier, stages: Container[int]) -> None:
    """Freeze all other stages. Backpropagation then stops at the first layer that trains."""
    for name, stage in stage_of_parameters(model).items():
        if stage not in stages:
            model.net.get_parameter(name).requires_grad_(False)
