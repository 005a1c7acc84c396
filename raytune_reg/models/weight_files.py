"""Loads a user's weights file into a backbone, whatever wrapper modules it was saved from."""

from collections import Counter
from pathlib import Path

from timm.layers import resample_abs_pos_embed
from timm.models import load_state_dict
from torch import Tensor

from raytune_reg.errors import UserError, first_line, some_of
from raytune_reg.models.classifier import Classifier


def load_backbone(model: Classifier, file: str) -> None:
    """Load the backbone's weights. A missing tensor is an error, since it would silently start from random values."""
    net, in_head = model.net, model.head_parameters()
    own = net.state_dict(keep_vars=True)
    wanted = [name for name in own if own[name] not in in_head and not name.endswith("num_batches_tracked")]
    found = _without_prefix(_read(file), set(wanted))
    if "pos_embed" in wanted and "pos_embed" in found and hasattr(net, "num_prefix_tokens"):  # for another image size
        tokens = 0 if getattr(net, "no_embed_class", False) else net.num_prefix_tokens
        found["pos_embed"] = resample_abs_pos_embed(found["pos_embed"], net.patch_embed.grid_size, None, tokens)
    # Look for extra layers too, since a deeper model of the same family has all the wanted names.
    modules, derived = set(map(_kind_of_module, wanted)), dict(net.named_buffers())
    extra = [name for name in found if _kind_of_module(name) in modules and name not in own and name not in derived]
    problems = {
        "lacks": [name for name in wanted if name not in found],
        "has other shapes for": [name for name in wanted if name in found and found[name].shape != own[name].shape],
        "has layers that the model lacks:": extra,
    }
    for problem, names in problems.items():
        if names:
            raise UserError(f"model.weights: {file} {problem} {some_of(names, 3)}. Check model.name and model.args.")
    net.load_state_dict({name: found[name] for name in wanted}, strict=False)


def _kind_of_module(name: str) -> str:
    return name.split(".")[0].rstrip("0123456789")


def _read(file: str) -> dict[str, Tensor]:
    if not Path(file).is_file():
        raise UserError(f"model.weights: {file}: no such file.")
    try:
        state = load_state_dict(file, weights_only=True)
        nested = [part for part in state.values() if isinstance(part, dict)]
    except Exception as error:  # pickle, zip and safetensors each raise their own types
        raise UserError(
            f"model.weights: {file} is not a file of plain tensors, and no other is safe to read. "
            f"Save the model's state_dict(). ({first_line(error)[:200]})"
        ) from None
    tensors = [{k: v for k, v in part.items() if isinstance(v, Tensor)} for part in (state, *nested)]
    return max(tensors, key=len)


def _without_prefix(state: dict[str, Tensor], wanted: set[str]) -> dict[str, Tensor]:
    """Strip the prefix under which the most names match, such as `model.` in a checkpoint of a wrapped model."""
    cuts = ((name, cut) for name in state for cut in range(len(name)) if not cut or name[cut - 1] == ".")
    prefixes = Counter(name[:cut] for name, cut in cuts if name[cut:] in wanted)
    prefix = max(prefixes, key=lambda prefix: (prefixes[prefix], -len(prefix)), default="")
    return {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}
