"""Makes a copy of a model for inference, which computes the same outputs faster but cannot train."""

import copy

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from raytune_reg.models.classifier import Classifier
from raytune_reg.models.small_maps import densify_small_maps

_CPU_TOLERANCE = 1e-4
_GPU_TOLERANCE = 1e-2  # CUDA's convolutions round to TF32


@torch.no_grad()
def for_inference(model: Classifier, device: str) -> Classifier:
    """Return a copy with each BatchNorm folded into its convolution, or a plain copy if that changes the outputs."""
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
    # Folding is wrong if another layer reads a convolution's output too. Hooks cannot see that, so compare outputs.
    tolerance = _CPU_TOLERANCE if example.is_cpu else _GPU_TOLERANCE
    if (fast(example).features - expected).norm() <= tolerance * expected.norm():
        return fast
    return copy.deepcopy(model).to(device).eval()


def _run_and_pair_layers(model: Classifier, example: Tensor) -> tuple[Tensor, dict[str, nn.Conv2d]]:
    """Run the model, and return its features and the convolution that feeds each BatchNorm, keyed by its name."""
    producers: dict[Tensor, nn.Conv2d] = {}
    inputs: dict[str, Tensor] = {}
    hooks = []
    for name, layer in model.named_modules():
        if type(layer) is nn.Conv2d:
            hooks.append(layer.register_forward_hook(lambda conv, _, output: producers.update({output: conv})))
        elif type(layer) in (nn.BatchNorm2d, BatchNormAct2d) and layer.track_running_stats:
            hooks.append(layer.register_forward_pre_hook(lambda _, args, name=name: inputs.update({name: args[0]})))
    features = model(example).features
    for hook in hooks:
        hook.remove()
    return features, {name: producers[tensor] for name, tensor in inputs.items() if tensor in producers}
