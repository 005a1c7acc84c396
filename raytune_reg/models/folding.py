"""A copy of a model that computes the same outputs faster, and can no longer train."""

import copy

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from raytune_reg.models.classifier import Classifier
from raytune_reg.models.small_maps import densify_small_maps

_TOLERANCE = {True: 1e-4, False: 1e-2}
"""By whether it runs on a CPU. CUDA's convolutions round to TF32."""


@torch.no_grad()
def for_inference(model: Classifier, device: str) -> Classifier:
    """Folds each BatchNorm into the convolution before it."""
    fast = copy.deepcopy(model).to(device).eval().requires_grad_(False)
    noise = torch.rand(1, *model.input_shape, generator=torch.Generator().manual_seed(0))
    example = 255 * noise.to(fast.mean)
    expected, pairs = _run_and_pair_layers(fast, example)
    for name, conv in pairs.items():
        norm = fast.get_submodule(name)
        statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)  # type: ignore[arg-type]
        fast.set_submodule(name, norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity())
    if pairs and example.is_cpu:
        densify_small_maps(fast.to(memory_format=torch.channels_last))
    # Hooks cannot see whether something else reads a convolution's output too.
    if (fast(example).features - expected).norm() <= _TOLERANCE[example.is_cpu] * expected.norm():
        return fast
    return copy.deepcopy(model).to(device).eval()


def _run_and_pair_layers(model: Classifier, example: Tensor) -> tuple[Tensor, dict[str, nn.Conv2d]]:
    """The features, and by each BatchNorm's name the convolution whose output it takes."""
    makers: dict[Tensor, nn.Conv2d] = {}
    inputs: dict[str, Tensor] = {}
    hooks = []
    for name, layer in model.named_modules():
        if type(layer) is nn.Conv2d:
            hooks.append(layer.register_forward_hook(lambda conv, _, output: makers.update({output: conv})))
        elif type(layer) in (nn.BatchNorm2d, BatchNormAct2d) and layer.track_running_stats:
            hooks.append(layer.register_forward_pre_hook(lambda _, given, name=name: inputs.update({name: given[0]})))
    features = model(example).features
    for hook in hooks:
        hook.remove()
    return features, {name: makers[tensor] for name, tensor in inputs.items() if tensor in makers}
